# Written by archfit. Read it into your shell before you build: . .archfit/env.sh
