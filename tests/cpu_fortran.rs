//! Fortran programs from flang, linked to our library and run on CPU devices.

mod support;

use support::Source;

fn passes(name: &str) {
    let program =
        Source::new(format!("fortran/{name}.f90")).linked_to_ferry().flags(["-fopenmp-version=52", "-w"]).build();
    program.run().env("OMP_NUM_THREADS", "4").succeeds();
}

#[test]
fn present_data_is_not_copied() {
    passes("copy_only_if_absent");
}

#[test]
fn descriptors_follow_their_data() {
    passes("descriptors");
}

#[test]
fn kernels_know_their_device() {
    passes("device_numbers");
}

#[test]
fn teams_and_threads_run_at_once() {
    passes("parallelism");
}
