// The `omp_target_*` routines, and allocation of host and shared memory.
// @link: ferry
#include "cases.h"

// Older releases of omp.h lack these.
void *omp_target_memset(void *, int, size_t, int);
void *llvm_omp_target_alloc_host(size_t, int), llvm_omp_target_free_host(void *, int);
void *llvm_omp_target_alloc_shared(size_t, int), llvm_omp_target_free_shared(void *, int);
void *llvm_omp_target_alloc_device(size_t, int), llvm_omp_target_free_device(void *, int);
void *llvm_omp_target_lock_mem(void *, size_t, int), llvm_omp_target_unlock_mem(void *, int);

enum { N = 16, BYTES = N * sizeof(int) };
#define HOST omp_get_initial_device()

COLD_CASE(allocation_can_be_the_first_use) {
  int in = 7, out = 0, *block = omp_target_alloc(sizeof in, 0);
  CHECK_EQ(omp_target_memcpy(block, &in, sizeof in, 0, 0, 0, HOST), 0);
#pragma omp target is_device_ptr(block) map(from : out)
  out = *block;
  CHECK_EQ(out, 7);
  CHECK_OFFLOADED(0);
}

CASE(blocks_are_distinct_and_aligned) {
  char *blocks[N];
  for (int i = 0; i < N; i++) {
    blocks[i] = omp_target_alloc(1 + 37 * i, 0);
    CHECK(blocks[i] && (uintptr_t)blocks[i] % 16 == 0);
    for (int j = 0; j < i; j++)
      CHECK(blocks[j] + 1 + 37 * j <= blocks[i] || blocks[i] + 1 + 37 * i <= blocks[j]);
  }
  for (int i = 0; i < N; i++)
    omp_target_free(blocks[i], 0);
}

CASE(nothing_is_allocated_copied_or_freed_for_zero) {
  int x = 0;
  CHECK(omp_target_alloc(0, 0) == NULL);
  omp_target_free(NULL, 0);
  CHECK_EQ(omp_target_memcpy(&x, &x, 0, 0, 0, HOST, HOST), 0);
}

CASE(copies_go_every_way_with_offsets) {
  int source[N], result[N] = {0};
  count_from(0, source, N);
  int devices[] = {HOST, 0, 0, 1, HOST, HOST};
  void *places[6] = {source, [5] = result};
  for (int hop = 1; hop < 5; hop++)
    places[hop] = omp_target_alloc(BYTES, devices[hop]);
  for (int hop = 1; hop < 6; hop++) {
    size_t to = hop * sizeof(int), from = to - sizeof(int);
    CHECK_EQ(omp_target_memcpy(places[hop], places[hop - 1], 4 * sizeof(int), to, from, devices[hop], devices[hop - 1]), 0);
  }
  for (int i = 0; i < N; i++)
    CHECK_EQ(result[i], i >= 5 && i < 9 ? i - 5 : 0);
  for (int hop = 1; hop < 5; hop++)
    omp_target_free(places[hop], devices[hop]);
}

CASE(copies_reach_mapped_data) {
  int a[N] = {0}, nine = 9;
#pragma omp target data map(a)
  CHECK_EQ(omp_target_memcpy(omp_get_mapped_ptr(&a[2], 0), &nine, sizeof nine, sizeof nine, 0, 0, HOST), 0);
  CHECK_EQ(a[3], 9);
}

#pragma omp declare target
int declared[N];
#pragma omp end declare target

CASE(copies_reach_a_declared_variable) {
  int nine = 9;
  CHECK_EQ(omp_target_memcpy(omp_get_mapped_ptr(declared, 0), &nine, sizeof nine, BYTES - sizeof nine, 0, 0, HOST), 0);
  CHECK_EQ(peek(&declared[N - 1]), 9);
}

static size_t random_below(size_t limit) {
  static unsigned state = 12345;
  state = state * 1664525 + 1013904223;
  return (state >> 10) % limit;
}

// Random boxes of odd element sizes go from the host to a device, to another, and back.
CASE(rect_copies_touch_only_their_box) {
  enum { SPACE = 8192, STOPS = 4 };
  static unsigned char source[SPACE], result[SPACE], expected[SPACE];
  void *places[STOPS] = {source, omp_target_alloc(SPACE, 0), omp_target_alloc(SPACE, 1), result};
  int devices[STOPS] = {HOST, 0, 1, HOST};
  for (int i = 0; i < SPACE; i++)
    source[i] = 1 + random_below(255);
  for (int round = 0; round < 300; round++) {
    int unused = round % 3;
    size_t size = 1 + random_below(11), box[3], shape[STOPS][3], at[STOPS][3];
    for (int d = 0; d < 3; d++) {
      box[d] = d < unused ? 1 : 1 + random_below(5);
      for (int s = 0; s < STOPS; s++) {
        size_t slack = d < unused ? 0 : random_below(4);
        shape[s][d] = box[d] + slack, at[s][d] = random_below(slack + 1);
      }
    }
    memset(result, 0, SPACE), memset(expected, 0, SPACE);
    for (int s = 1; s < STOPS; s++)
      CHECK_EQ(omp_target_memcpy_rect(places[s], places[s - 1], size, 3 - unused, box + unused, at[s] + unused,
                                      at[s - 1] + unused, shape[s] + unused, shape[s - 1] + unused, devices[s],
                                      devices[s - 1]), 0);
#define ROW_START(s) (size * (((at[s][0] + i) * shape[s][1] + at[s][1] + j) * shape[s][2] + at[s][2]))
    for (size_t i = 0; i < box[0]; i++)
      for (size_t j = 0; j < box[1]; j++)
        memcpy(expected + ROW_START(STOPS - 1), source + ROW_START(0), size * box[2]);
    CHECK(memcmp(result, expected, SPACE) == 0);
  }
  omp_target_free(places[1], 0), omp_target_free(places[2], 1);
}

CASE(rect_copies_have_many_dimensions) {
  CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, 0, HOST) >= 5);
  int source[32], corner = -1, *block = omp_target_alloc(sizeof source, 0);
  size_t ones[] = {1, 1, 1, 1, 1}, twos[] = {2, 2, 2, 2, 2}, zeros[5] = {0}, at[] = {1, 0, 1, 0, 1};
  count_from(0, source, 32);
  CHECK_EQ(omp_target_memcpy_rect(block, source, sizeof(int), 5, twos, zeros, zeros, twos, twos, 0, HOST), 0);
  CHECK_EQ(omp_target_memcpy_rect(&corner, block, sizeof(int), 5, ones, zeros, at, ones, twos, HOST, 0), 0);
  CHECK_EQ(corner, 16 + 4 + 1);
  omp_target_free(block, 0);
}

CASE(memset_fills_only_its_range) {
  int devices[] = {0, HOST};
  for (int i = 0; i < 2; i++) {
    char *block = omp_target_alloc(8, devices[i]), result[9] = {0};
    CHECK(omp_target_memset(block, 'a', 8, devices[i]) == block);
    CHECK(omp_target_memset(block + 3, 0x100 + 'b', 2, devices[i]) == block + 3);
    CHECK_EQ(omp_target_memcpy(result, block, 8, 0, 0, HOST, devices[i]), 0);
    CHECK(strcmp(result, "aaabbaaa") == 0);
    omp_target_free(block, devices[i]);
  }
}

CASE(presence_and_mapped_pointers_follow_the_table) {
  int a[N];
  CHECK(!omp_target_is_present(a, 0) && !omp_get_mapped_ptr(a, 0));
  CHECK(omp_target_is_present(a, HOST) && omp_get_mapped_ptr(a, HOST) == a);
#pragma omp target data map(alloc : a[4 : 4])
  {
    int *first = omp_get_mapped_ptr(&a[4], 0);
    CHECK(first && first != &a[4] && omp_get_mapped_ptr(&a[7], 0) == first + 3);
    CHECK(!omp_get_mapped_ptr(&a[3], 0) && !omp_get_mapped_ptr(&a[8], 0) && !omp_target_is_present(&a[4], 1));
  }
}

CASE(an_association_is_a_permanent_mapping) {
  int a[N], *block = omp_target_alloc(2 * BYTES, 0);
  count_from(0, a, N);
  CHECK_EQ(omp_target_associate_ptr(a, block, BYTES, BYTES, 0), 0);
  CHECK_EQ(omp_target_associate_ptr(a, block, BYTES, BYTES, 0), 0);
  CHECK(omp_get_mapped_ptr(&a[1], 0) == block + N + 1);
#pragma omp target update to(a)
#pragma omp target map(tofrom : a)
  a[1] += 10;
#pragma omp target exit data map(delete : a)
  CHECK(a[1] == 1 && peek(&a[1]) == 11);
  CHECK_EQ(omp_target_disassociate_ptr(a, 0), 0);
  CHECK(!is_present(a));
  // The block is still the program's.
  CHECK_EQ(omp_target_memcpy(a, block, BYTES, 0, BYTES, HOST, 0), 0);
  CHECK_EQ(a[1], 11);
  omp_target_free(block, 0);
}

// @needs: ferry
CASE(null_is_never_mapped) { CHECK(!omp_target_is_present(NULL, 0) && !omp_get_mapped_ptr(NULL, 0)); }

CASE(the_host_can_reach_its_own_memory) {
  int a[N];
  CHECK(omp_target_is_accessible(a, sizeof a, HOST));
}

// @needs: ferry
CASE(omp_initial_device_names_the_host) {
  enum { INITIAL_DEVICE = -1 };
  int *on_host = omp_target_alloc(BYTES, INITIAL_DEVICE), *on_device = omp_target_alloc(BYTES, 0), result[N];
  count_from(0, on_host, N);
  CHECK_EQ(omp_target_memcpy(on_device, on_host, BYTES, 0, 0, 0, INITIAL_DEVICE), 0);
  CHECK_EQ(omp_target_memcpy(result, on_device, BYTES, 0, 0, INITIAL_DEVICE, 0), 0);
  CHECK(result[5] == 5 && omp_target_is_present(result, INITIAL_DEVICE));
  CHECK(omp_get_mapped_ptr(result, INITIAL_DEVICE) == result);
  omp_target_free(on_host, INITIAL_DEVICE), omp_target_free(on_device, 0);
}

static void check_both_sides_reach(int *block) {
  CHECK(block);
  *block = 1;
#pragma omp target is_device_ptr(block)
  ++*block;
  CHECK_EQ(*block, 2);
}

CASE(host_shared_and_device_memory) {
  int *pinned = llvm_omp_target_alloc_host(BYTES, 0), *shared = llvm_omp_target_alloc_shared(BYTES, 0);
  int *block = llvm_omp_target_alloc_device(BYTES, 0);
  check_both_sides_reach(pinned), check_both_sides_reach(shared);
  pinned[1] = 5;
  CHECK_EQ(omp_target_memcpy(block, pinned, BYTES, 0, 0, 0, HOST), 0);
#pragma omp target is_device_ptr(block) map(pinned[0 : N])
  pinned[2] = block[1];
  CHECK_EQ(pinned[2], 5);
  llvm_omp_target_free_host(pinned, 0), llvm_omp_target_free_shared(shared, 0), llvm_omp_target_free_device(block, 0);
}

CASE(libomp_allocators_reach_the_device) {
  omp_allocator_handle_t allocators[] = {llvm_omp_target_host_mem_alloc, llvm_omp_target_shared_mem_alloc};
  for (int i = 0; i < 2; i++) {
    int *block = omp_alloc(BYTES, allocators[i]);
    check_both_sides_reach(block);
    omp_free(block, allocators[i]);
  }
}

// @needs: ferry
CASE(locked_memory_maps_as_usual) {
  int a[N] = {1};
  CHECK(llvm_omp_target_lock_mem(a, sizeof a, 0));
#pragma omp target map(a)
  a[0]++;
  llvm_omp_target_unlock_mem(a, 0);
  CHECK_EQ(a[0], 2);
}
