#!/bin/sh
# Written by archfit: a compiler, held to the headers and libraries of the machine that it builds for.
[ "$*" != -v ] || exec @COMPILER@ -v
exec @COMPILER@ "$@" @FLAGS@
