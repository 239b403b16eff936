// User-defined mappers.
#include "cases.h"

enum { WIDTH = 4 };

typedef struct { int length; int *items; } row;
#pragma omp declare mapper(row r) map(r, r.items[0 : r.length])
#pragma omp declare mapper(input : row r) map(to : r, r.items[0 : r.length])

typedef struct { int count; row *rows; } sheet;
#pragma omp declare mapper(sheet s) map(s, s.rows[0 : s.count])

typedef struct { int tag; row left, right; } pair;
#pragma omp declare mapper(pair p) map(p.tag, p.left, p.right)

// Item i of row k starts as k + i. A gap follows each row's items.
static row *make_rows(int count) {
  row *rows = malloc(count * sizeof *rows);
  int *items = malloc(count * (WIDTH + 1) * sizeof *items);
  for (int k = 0; k < count; k++) {
    rows[k] = (row){WIDTH, items + k * (WIDTH + 1)};
    count_from(k, rows[k].items, WIDTH);
  }
  return rows;
}

// Checks that every item was multiplied by `factor`, that the pointers are the host's, and that nothing is mapped.
static void check_and_free(row *rows, int count, int factor) {
  for (int k = 0; k < count; k++) {
    CHECK(rows[k].items == rows[0].items + k * (WIDTH + 1));
    CHECK(!is_present(&rows[k]) && !is_present(rows[k].items));
    for (int i = 0; i < WIDTH; i++)
      CHECK_EQ(rows[k].items[i], factor * (k + i));
  }
  free(rows[0].items), free(rows);
}

#pragma omp declare target
static void double_row(row *r) {
  for (int i = 0; i < r->length; i++)
    r->items[i] *= 2;
}
#pragma omp end declare target

// @known-failure: !ferry: LLVM leaves the struct mapped
CASE(one_struct) {
  int items[WIDTH] = {1, 2, 3, 4};
  row r = {WIDTH, items};
#pragma omp target map(r)
  double_row(&r);
  CHECK(items[3] == 8 && r.items == items && !is_present(items));
  CHECK(!is_present(&r));
}

CASE(a_second_region_sees_the_changed_struct) {
  int items[WIDTH] = {1, 2, 3, 4};
  row r = {WIDTH, items};
  for (int length = WIDTH; length > 0; length--) {
    r.length = length;
#pragma omp target
    double_row(&r);
  }
  CHECK(items[0] == 16 && items[1] == 16 && items[2] == 12 && items[3] == 8);
}

CASE(the_clause_narrows_the_mapper) {
  int items[WIDTH] = {1, 2, 3, 4};
  row r = {WIDTH, items};
#pragma omp target map(to : r)
  double_row(&r);
  CHECK_EQ(items[3], 4);
}

CASE(a_named_mapper_narrows_the_clause) {
  int items[WIDTH] = {1, 2, 3, 4}, seen = 0;
  row r = {WIDTH, items};
#pragma omp target map(mapper(input), tofrom : r) map(from : seen)
  double_row(&r), seen = r.items[3];
  CHECK(seen == 8 && items[3] == 4);
}

// @known-failure: !ferry: LLVM leaves the struct mapped
CASE(entries_and_exits_are_counted) {
  row *rows = make_rows(3);
#pragma omp target enter data map(to : rows[0 : 3])
#pragma omp target enter data map(to : rows[0 : 3])
#pragma omp target map(rows[0 : 3])
  for (int k = 0; k < 3; k++)
    double_row(&rows[k]);
#pragma omp target exit data map(from : rows[0 : 3])
  CHECK(is_present(&rows[2]) && rows[2].items[0] == 2 && peek(rows[2].items) == 4);
#pragma omp target exit data map(from : rows[0 : 3])
  check_and_free(rows, 3, 2);
}

// @known-failure: !ferry: LLVM leaves the struct mapped
CASE(delete_removes_everything) {
  row *rows = make_rows(3);
#pragma omp target enter data map(to : rows[0 : 3])
#pragma omp target enter data map(to : rows[0 : 3])
  poke(rows[1].items, -1);
#pragma omp target exit data map(delete : rows[0 : 3])
  check_and_free(rows, 3, 1);
}

CASE(update_moves_the_items_and_keeps_the_pointers) {
  int items[WIDTH] = {1, 2, 3, 4};
  row r = {WIDTH, items};
#pragma omp target data map(to : r)
  {
    items[3] = 40;
#pragma omp target update to(r)
#pragma omp target
    double_row(&r);
    CHECK_EQ(items[3], 40);
#pragma omp target update from(r)
    CHECK(items[3] == 80 && r.items == items);
  }
}

// @known-failure: !ferry: LLVM leaves the struct mapped
CASE(a_section_that_starts_inside_the_array) {
  row *rows = make_rows(5);
#pragma omp target data map(rows[2 : 2])
  {
    CHECK(!is_present(rows[1].items) && is_present(rows[3].items) && !is_present(rows[4].items));
#pragma omp target map(rows[2 : 2])
    rows[3].items[0] = rows[2].items[1];
  }
  check_and_free(rows, 5, 1);
}

CASE(an_array_inside_a_struct) {
  sheet s = {5, make_rows(5)};
#pragma omp target map(s)
  for (int k = 0; k < s.count; k++)
    double_row(&s.rows[k]);
  check_and_free(s.rows, 5, 2);
}

CASE(arrays_inside_an_array) {
  sheet sheets[3] = {{1, make_rows(1)}, {4, make_rows(4)}, {2, make_rows(2)}};
#pragma omp target map(sheets[0 : 3])
  for (int n = 0; n < 3; n++)
    for (int k = 0; k < sheets[n].count; k++)
      double_row(&sheets[n].rows[k]);
  for (int n = 0; n < 3; n++)
    check_and_free(sheets[n].rows, sheets[n].count, 2);
}

CASE(members_that_have_mappers) {
  int left[WIDTH] = {1}, right[WIDTH] = {2};
  pair p = {3, {WIDTH, left}, {WIDTH, right}};
#pragma omp target map(p)
  p.tag += p.left.items[0], p.left.length = 1, double_row(&p.right);
  CHECK(p.tag == 4 && p.left.length == 1 && right[0] == 4 && p.left.items == left && p.right.items == right);
}

CASE(rows_that_share_their_items_or_have_none) {
  int items[WIDTH] = {1};
  row rows[3] = {{WIDTH, items}, {0, NULL}, {WIDTH, items}};
#pragma omp target map(rows[0 : 3])
  for (int k = 0; k < 3; k++)
    double_row(&rows[k]);
  CHECK(items[0] == 4 && rows[1].items == NULL && rows[2].items == items);
}

// More components than MEMBER_OF can count, and too many for a quadratic method to finish.
// @needs: ferry
CASE(a_hundred_thousand_structs) {
  enum { COUNT = 100000 };
  row *rows = make_rows(COUNT);
  uintptr_t host_items = (uintptr_t)rows[0].items;
#pragma omp target map(rows[0 : COUNT])
  for (int k = 0; k < COUNT; k++)
    if ((uintptr_t)rows[k].items != host_items + k * (WIDTH + 1) * sizeof(int))
      double_row(&rows[k]);
  check_and_free(rows, COUNT, 2);
}
