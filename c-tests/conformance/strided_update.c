// `target update` on sections that are not contiguous. Every step is written out, even 1:
// without one, clang passes the section as contiguous.
#include "cases.h"

enum { ROWS = 6, COLUMNS = 10, SENT = 1000 };
static int grid[ROWS][COLUMNS];

static int selects(int first, int count, int step, int index) {
  return index >= first && (index - first) % step == 0 && (index - first) / step < count;
}

// Leaves 0, 1, 2... on the device and SENT, SENT + 1... on the host.
static void enter_then_change(int *values, int count) {
  count_from(0, values, count);
#pragma omp target enter data map(to : values[0 : count])
  count_from(SENT, values, count);
}

#define CHECK_GRID(changed)           \
  for (int r = 0; r < ROWS; r++)      \
    for (int c = 0; c < COLUMNS; c++) \
  CHECK_EQ(grid[r][c], r * COLUMNS + c + ((changed) ? SENT : 0))

// @known-failure: !ferry: LLVM misses elements when the innermost step is 1
CASE(a_block_goes_to_the_device) {
  enter_then_change(grid[0], ROWS * COLUMNS);
#pragma omp target update to(grid[1 : 3 : 1][2 : 4 : 1])
#pragma omp target exit data map(from : grid)
  CHECK_GRID(selects(1, 3, 1, r) && selects(2, 4, 1, c));
}

CASE(steps_in_both_dimensions_come_from_the_device) {
  enter_then_change(grid[0], ROWS * COLUMNS);
#pragma omp target update from(grid[0 : 3 : 2][0 : 4 : 3])
#pragma omp target exit data map(delete : grid)
  CHECK_GRID(!(selects(0, 3, 2, r) && selects(0, 4, 3, c)));
}

// @known-failure: !ferry: LLVM multiplies the offset by the step
CASE(an_offset_with_a_step_starts_at_the_offset) {
  enter_then_change(grid[0], ROWS * COLUMNS);
#pragma omp target update to(grid[1 : 2 : 1][1 : 3 : 2])
#pragma omp target exit data map(from : grid)
  CHECK_GRID(selects(1, 2, 1, r) && selects(1, 3, 2, c));
}

// @known-failure: clang<=22: the compiler does not pass the size of a row
CASE(an_outer_offset_with_a_step_starts_at_the_offset) {
  enter_then_change(grid[0], ROWS * COLUMNS);
#pragma omp target update to(grid[1 : 2 : 2][0 : 3 : 1])
#pragma omp target exit data map(from : grid)
  CHECK_GRID(selects(1, 2, 2, r) && c < 3);
}

// @known-failure: clang<=21: the compiler passes a contiguous section
CASE(one_dimension_with_a_step) {
  int line[20];
  enter_then_change(line, 20);
#pragma omp target update to(line[0 : 5 : 3])
#pragma omp target exit data map(from : line)
  for (int i = 0; i < 20; i++)
    CHECK_EQ(line[i], i + (selects(0, 5, 3, i) ? SENT : 0));
}

// @known-failure: !ferry: LLVM misses elements when the innermost step is 1
CASE(three_dimensions) {
  int box[4][5][6];
  enter_then_change(box[0][0], 4 * 5 * 6);
#pragma omp target update to(box[1 : 2 : 1][0 : 3 : 2][3 : 2 : 1])
#pragma omp target exit data map(from : box)
  for (int i = 0; i < 4 * 5 * 6; i++) {
    int changed = selects(1, 2, 1, i / 30) && selects(0, 3, 2, i / 6 % 5) && selects(3, 2, 1, i % 6);
    CHECK_EQ(box[i / 30][i / 6 % 5][i % 6], i + (changed ? SENT : 0));
  }
}

// @known-failure: !ferry: LLVM misses elements when the innermost step is 1
CASE(one_byte_elements) {
  char text[4][8];
  memset(text, 'a', sizeof text);
#pragma omp target data map(text)
  {
    memset(text, 'b', sizeof text);
#pragma omp target update to(text[1 : 2 : 1][2 : 3 : 1])
  }
  for (int i = 0; i < 32; i++)
    CHECK_EQ(text[i / 8][i % 8], selects(1, 2, 1, i / 8) && selects(2, 3, 1, i % 8) ? 'b' : 'a');
}

CASE(an_absent_array_is_left_alone) {
  count_from(0, grid[0], ROWS * COLUMNS);
#pragma omp target update from(grid[0 : 3 : 2][0 : 4 : 3])
  CHECK_GRID(0);
}

CASE(attached_pointers_survive) {
  int target = 5, seen = 0;
  struct cell { int tag; int *pointer; } cells[3][3] = {{{0}}};
  cells[2][0].pointer = &target;
#pragma omp target data map(to : cells)
#pragma omp target data map(to : cells[2][0].pointer[0 : 1])
  {
    target = 6, cells[2][0].tag = 100;
#pragma omp target update to(cells[0 : 2 : 2][0 : 2 : 1])
#pragma omp target map(from : seen)
    seen = *cells[2][0].pointer + cells[2][0].tag;
#pragma omp target update from(cells[0 : 2 : 2][0 : 2 : 1])
    CHECK(seen == 105 && cells[2][0].pointer == &target);
  }
}
