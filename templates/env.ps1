# Written by archfit. Read it into PowerShell before you build: . .archfit/env.ps1
