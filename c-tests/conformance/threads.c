// Several host threads using devices at once.
#include "cases.h"

#include <pthread.h>
#include <stdatomic.h>

enum { THREADS = 6, N = 64 };

static void square_own_data(int device, int rounds) {
  for (int round = 1; round <= rounds; round++) {
    int values[N], count = 1 + round % N;
    count_from(round, values, count);
#pragma omp target device(device) map(values[0 : count])
    for (int i = 0; i < count; i++)
      values[i] *= values[i];
    for (int i = 0; i < count; i++)
      CHECK_EQ(values[i], (round + i) * (round + i));
  }
}

CASE(threads_with_their_own_data) {
#pragma omp parallel num_threads(THREADS)
  square_own_data(omp_get_thread_num() % 2, 300);
}

static void *first_use(void *barrier) {
  pthread_barrier_wait(barrier);
  square_own_data(0, 20);
  return NULL;
}

COLD_CASE(plain_threads_race_for_the_first_use) {
  pthread_t threads[THREADS];
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, THREADS);
  for (int i = 0; i < THREADS; i++)
    CHECK_EQ(pthread_create(&threads[i], NULL, first_use, &barrier), 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
  CHECK(under_llvm() || device_stats(0).launches == THREADS * 20);
}

// Whichever thread creates the mapping, the others must not run before its data has arrived.
CASE(threads_wait_for_data_in_transit) {
  enum { LARGE = 1 << 18 };
  static int shared[LARGE];
  for (int round = 1; round <= 30; round++) {
    shared[LARGE - 1] = round;
#pragma omp parallel num_threads(THREADS)
    {
      int seen = 0;
#pragma omp target map(to : shared) map(from : seen)
      seen = shared[LARGE - 1];
      CHECK_EQ(seen, round);
    }
  }
}

// Whichever thread leaves last copies every thread's result back, and none copies stale data in.
CASE(threads_write_parts_of_one_array) {
  enum { ROUNDS = 300 };
  int counts[THREADS] = {0};
#pragma omp parallel for num_threads(THREADS)
  for (int mine = 0; mine < THREADS; mine++)
    for (int round = 0; round < ROUNDS; round++) {
#pragma omp target map(counts)
      counts[mine]++;
    }
  for (int i = 0; i < THREADS; i++)
    CHECK_EQ(counts[i], ROUNDS);
}

// Four regions in a row share a table, so one often enters while another is attaching or leaving.
// @needs: ferry
CASE(threads_always_see_an_attached_pointer) {
  enum { TABLES = 32, ROUNDS = 600 };
  static struct table { long length; int *cells; } tables[TABLES];
  static int cells[TABLES][N];
  for (int k = 0; k < TABLES; k++) {
    tables[k] = (struct table){N, cells[k]};
    count_from(k, cells[k], N);
  }
  atomic_int tickets = 0;
#pragma omp parallel num_threads(THREADS)
  for (int round = 0; round < ROUNDS; round++) {
    char ballast[16384] = {0};
    int k = tickets++ / 4 % TABLES, at = round % N, seen = -1;
    struct table *table = &tables[k];
    uintptr_t host_cells = (uintptr_t)cells[k];
#pragma omp target map(to : table[0 : 1], table->cells[0 : N], ballast) map(from : seen)
    seen = (uintptr_t)table->cells == host_cells ? -1 : table->cells[at] + ballast[at];
    CHECK_EQ(seen, k + at);
  }
  for (int k = 0; k < TABLES; k++)
    CHECK(tables[k].cells == cells[k]);
}

CASE(threads_name_the_same_arrays_in_opposite_orders) {
  int a[N] = {1}, b[N] = {2};
#pragma omp parallel num_threads(THREADS)
  for (int round = 0; round < 300; round++) {
    int odd = omp_get_thread_num() % 2, *first = odd ? a : b, *second = odd ? b : a, sum = 0;
#pragma omp target map(to : first[0 : N], second[0 : N]) map(from : sum)
    sum = first[0] + second[0];
    CHECK_EQ(sum, 3);
  }
}

CASE(data_passes_from_thread_to_thread) {
  int x = 0;
#pragma omp target enter data map(to : x)
#pragma omp parallel for ordered schedule(static, 1) num_threads(THREADS)
  for (int turn = 0; turn < 60; turn++) {
#pragma omp ordered
#pragma omp target map(x)
    x = x == turn ? turn + 1 : -1;
  }
#pragma omp target exit data map(from : x)
  CHECK_EQ(x, 60);
}

CASE(a_block_can_be_freed_by_another_thread) {
  void *blocks[THREADS * 50];
#pragma omp parallel num_threads(THREADS)
  for (int round = 0; round < 10; round++) {
#pragma omp for schedule(static)
    for (int i = 0; i < THREADS * 50; i++)
      CHECK((blocks[i] = omp_target_alloc(16 + i, 0)));
#pragma omp for schedule(static, 1)
    for (int i = 0; i < THREADS * 50; i++)
      omp_target_free(blocks[i], 0);
  }
}
