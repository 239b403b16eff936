// Map types, their modifiers and the reference count, on plain arrays.
// @flags: -fopenmp-extensions
#include "cases.h"

enum { N = 16 };

CASE(each_type_copies_its_own_way) {
  int in[N], out[N], both[N], scratch[N];
  count_from(100, in, N), count_from(200, out, N), count_from(300, both, N), count_from(400, scratch, N);
  ferry_stats before = device_stats(0);
#pragma omp target map(to : in) map(from : out) map(tofrom : both) map(alloc : scratch)
  for (int i = 0; i < N; i++) {
    scratch[i] = in[i];
    out[i] = scratch[i] + 1;
    both[i] += 2;
    in[i] = 0;
  }
  for (int i = 0; i < N; i++)
    CHECK(in[i] == 100 + i && out[i] == 101 + i && both[i] == 302 + i && scratch[i] == 400 + i);
  CHECK_GREW(0, before, launches, 1);
  CHECK_GREW(0, before, bytes_to_device, 2 * sizeof in);
  CHECK_GREW(0, before, bytes_from_device, 2 * sizeof in);
}

CASE(only_the_first_entry_copies_in) {
  int x = 1;
#pragma omp target enter data map(to : x)
  x = 2;
#pragma omp target enter data map(to : x)
  CHECK_EQ(peek(&x), 1);
#pragma omp target exit data map(delete : x)
}

CASE(only_the_last_exit_copies_out) {
  int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target enter data map(alloc : x)
#pragma omp target enter data map(alloc : x)
  poke(&x, 2);
#pragma omp target exit data map(from : x)
  CHECK_EQ(x, 1);
#pragma omp target exit data map(release : x)
  CHECK(x == 1 && is_present(&x));
#pragma omp target exit data map(from : x)
  CHECK(x == 2 && !is_present(&x));
}

CASE(always_copies_whatever_the_count) {
  int x = 1;
#pragma omp target data map(to : x)
  {
    x = 10;
#pragma omp target map(always, tofrom : x)
    x++;
    CHECK_EQ(x, 11);
#pragma omp target map(always, to : x)
    x++;
    CHECK_EQ(x, 11);
    x = 0;
#pragma omp target map(always, from : x)
    x++;
    CHECK_EQ(x, 13);
  }
}

CASE(delete_drops_every_reference_and_copies_nothing) {
  int x = 1;
#pragma omp target enter data map(to : x)
#pragma omp target data map(tofrom : x)
  {
    poke(&x, 2);
#pragma omp target exit data map(delete : x)
    CHECK(!is_present(&x));
  }
  CHECK_EQ(x, 1);
}

CASE(exit_and_update_ignore_absent_data) {
  int x = 1;
  ferry_stats before = device_stats(0);
#pragma omp target exit data map(from : x)
#pragma omp target exit data map(delete : x)
#pragma omp target update to(x)
#pragma omp target update from(x)
  CHECK(x == 1 && !is_present(&x));
  CHECK_GREW(0, before, copies_to_device, 0);
  CHECK_GREW(0, before, copies_from_device, 0);
}

CASE(update_moves_only_its_section) {
  int a[N];
  count_from(0, a, N);
#pragma omp target data map(to : a)
  {
    count_from(100, a, N);
#pragma omp target update to(a[3 : 4])
    count_from(200, a, N);
#pragma omp target update from(a[2 : 6])
  }
  for (int i = 0; i < N; i++)
    CHECK_EQ(a[i], i + (i < 2 || i > 7 ? 200 : i == 2 || i == 7 ? 0 : 100));
}

CASE(a_section_keeps_its_indices) {
  int a[N], *p = a;
  count_from(0, a, N);
#pragma omp target data map(p[5 : 4])
  {
    CHECK(!is_present(&a[4]) && is_present(&a[5]) && is_present(&a[8]) && !is_present(&a[9]));
    // The pointer lies before the mapped section, and is translated all the same.
#pragma omp target
    for (int i = 5; i < 9; i++)
      p[i] = -p[i];
    CHECK_EQ(a[5], 5);
  }
  for (int i = 0; i < N; i++)
    CHECK_EQ(a[i], i >= 5 && i < 9 ? -i : i);
}

CASE(a_part_shares_the_count_of_the_whole) {
  int a[N];
  count_from(0, a, N);
#pragma omp target enter data map(to : a)
#pragma omp target enter data map(to : a[4 : 2])
  poke(&a[0], -1), poke(&a[4], -1);
#pragma omp target exit data map(from : a)
  CHECK(a[0] == 0 && is_present(&a[0]));
#pragma omp target exit data map(from : a[4 : 2])
  CHECK(a[0] == 0 && a[4] == -1 && !is_present(&a[0]));
}

CASE(neighbours_stay_separate) {
  int a[N], *low = a, *high = a + N / 2;
  count_from(0, a, N);
#pragma omp target enter data map(to : low[0 : N / 2], high[0 : N / 2])
#pragma omp target exit data map(delete : low[0 : N / 2])
  CHECK(!is_present(high - 1));
  CHECK_EQ(peek(high), N / 2);
#pragma omp target exit data map(delete : high[0 : N / 2])
}

CASE(items_of_one_construct_can_leave_at_different_times) {
  int first = 1, second = 2, third = 3, later[N] = {0};
#pragma omp target enter data map(to : first, second, third)
#pragma omp target exit data map(delete : first, third)
#pragma omp target map(later)
  for (int i = 0; i < N; i++)
    later[i] = -1;
  CHECK_EQ(peek(&second), 2);
#pragma omp target exit data map(delete : second)
}

CASE(a_zero_length_section_allocates_nothing) {
  int a[N], *p = a;
  volatile int none = 0;
#pragma omp target data map(p[0 : none])
  CHECK(!is_present(p));
}

CASE(a_zero_length_section_finds_mapped_storage) {
  int a[N], *p = a + 3;
  count_from(0, a, N);
#pragma omp target data map(a)
#pragma omp target map(p[0 : 0])
  p[1] = -1;
  CHECK_EQ(a[4], -1);
}

CASE(an_unmapped_pointer_keeps_its_value) {
  int a[N], *past = a + N, *null = NULL;
  uintptr_t seen[2];
#pragma omp target data map(alloc : a[0 : N])
#pragma omp target map(from : seen)
  seen[0] = (uintptr_t)(past + 1), seen[1] = (uintptr_t)null;
  CHECK(seen[0] == (uintptr_t)(past + 1) && seen[1] == 0);
}

CASE(an_implicit_map_uses_the_part_that_is_present) {
  int a[N];
  count_from(0, a, N);
#pragma omp target data map(a[4 : 4])
  {
#pragma omp target
    a[5] = -a[6];
    CHECK(a[5] == 5 && !is_present(&a[0]) && !is_present(&a[8]));
  }
  CHECK_EQ(a[5], -6);
}

CASE(present_accepts_mapped_data) {
  int a[N] = {0};
#pragma omp target data map(to : a)
  {
#pragma omp target map(present, tofrom : a[2 : 3])
    a[2] = 7;
#pragma omp target defaultmap(present : aggregate)
    a[2]++;
#pragma omp target update from(present : a[2 : 1])
    CHECK_EQ(a[2], 8);
  }
}

CASE(present_is_not_checked_when_a_data_region_ends) {
  int x = 0;
#pragma omp target enter data map(to : x)
#pragma omp target data map(present, alloc : x)
  {
#pragma omp target exit data map(delete : x)
  }
  CHECK(!is_present(&x));
}

CASE(hold_outlasts_exit_and_delete) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
    poke(&x, 2);
#pragma omp target exit data map(from : x)
#pragma omp target exit data map(delete : x)
    CHECK(x == 1 && is_present(&x));
  }
  CHECK(x == 2 && !is_present(&x));
}

CASE(a_plain_reference_outlasts_hold) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
    poke(&x, 2);
#pragma omp target enter data map(alloc : x)
  }
  CHECK(x == 1 && is_present(&x));
#pragma omp target exit data map(from : x)
  CHECK(x == 2 && !is_present(&x));
}

CASE(close_maps_as_usual) {
  int x = 1, seen = 0;
#pragma omp target map(close, to : x) map(from : seen)
  seen = x++;
  CHECK(x == 1 && seen == 1);
}

// The compiler cannot see that the two pointers are equal.
__attribute__((noinline)) static void add_one(int *in, int *out) {
#pragma omp target map(to : in[0 : N]) map(from : out[0 : N])
  for (int i = 0; i < N; i++)
    out[i] = in[i] + 1;
}

__attribute__((noinline)) static void add_one_output_first(int *in, int *out) {
#pragma omp target map(from : out[0 : N]) map(to : in[0 : N])
  for (int i = 0; i < N; i++)
    out[i] = 0, in[i] = 0;
}

// @known-failure: !ferry: LLVM counts each list item, and loses the copy in
CASE(two_items_for_one_array_count_once) {
  int a[N];
  count_from(0, a, N);
  add_one(a, a);
  for (int i = 0; i < N; i++)
    CHECK_EQ(a[i], i + 1);
  add_one_output_first(a, a);
  CHECK_EQ(a[N - 1], 0);
}

// @known-failure: !ferry: LLVM counts each list item
CASE(two_items_for_one_array_leave_with_one_exit) {
  int a[N] = {0}, *p = a, *q = a;
#pragma omp target enter data map(to : p[0 : N], q[0 : N])
  poke(&a[1], 5);
#pragma omp target exit data map(from : p[0 : N])
  CHECK(a[1] == 5 && !is_present(a));
}

// @known-failure: !ferry: LLVM counts each list item
CASE(two_items_for_one_array_drop_one_reference) {
  int a[N] = {0}, *p = a, *q = a;
#pragma omp target enter data map(to : p[0 : N])
#pragma omp target enter data map(to : p[0 : N])
#pragma omp target exit data map(release : p[0 : N], q[0 : N])
  CHECK(is_present(a));
#pragma omp target exit data map(release : p[0 : N])
}

CASE(a_false_if_clause_stays_on_the_host) {
  int x = 1;
  volatile int no = 0;
  ferry_stats before = device_stats(0);
#pragma omp target data map(to : x) if (no)
#pragma omp target map(to : x) if (no)
  x = 2;
  CHECK_EQ(x, 2);
  CHECK_GREW(0, before, launches, 0);
}

// @known-failure: !ferry: LLVM keeps at most 16 bytes of alignment
CASE(objects_keep_their_alignment) {
  enum { COUNT = 8 };
  static struct { _Alignas(64) float v[16]; } lines[COUNT];
  static struct { _Alignas(256) float v[64]; } tiles[COUNT];
  static struct { _Alignas(4096) float v[1024]; } pages[COUNT];
  for (int n = 1; n <= COUNT; n++) {
    char odd[3] = {0};
    uintptr_t at[3];
#pragma omp target map(to : odd, lines[0 : n], tiles[0 : n], pages[0 : n]) map(from : at)
    at[0] = (uintptr_t)lines + odd[0], at[1] = (uintptr_t)tiles, at[2] = (uintptr_t)pages;
    CHECK(at[0] % 64 == 0 && at[1] % 256 == 0 && at[2] % 4096 == 0);
  }
}

// Sizes on both sides of each threshold at which a runtime might change how it copies.
CASE(every_size_survives_a_round_trip) {
  enum { MOST = 1 << 23 };
  unsigned char *storage = malloc(MOST + 8);
  for (size_t power = 2; power <= MOST; power *= 4)
    for (size_t size = power - 1; size <= power + 1; size++) {
      unsigned char *p = storage + 1 + size % 3;
      for (size_t i = 0; i < size; i++)
        p[i] = i % 251;
      p[-1] = p[size] = 255;
#pragma omp target map(p[0 : size])
      for (size_t i = 0; i < size; i++)
        p[i]++;
      for (size_t i = 0; i < size; i++)
        CHECK(p[i] == i % 251 + 1);
      CHECK(p[-1] == 255 && p[size] == 255);
    }
  free(storage);
}
