#include "arena.c"
