//! The stand-in driver itself: it accepts right programs, catches each kind of wrong one on both
//! faces, and is close enough to a real driver for LLVM's runtime.

mod support;

use std::env;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use support::{Outcome, Run, Runtime, Source, Target, c_test, stand_in};

static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let out = format!("OUT={}", stand_in().display());
    Run::new("make").arg("-C").arg(c_test("stand-in/self-test")).arg(out).succeeds();
    stand_in().join("self-test")
});

/// A case of `raw.c`.
fn raw(face: Target, case: &str) -> Run {
    Run::new(BUILT.join(face.name()))
        .arg(BUILT.join(format!("{}.image", face.name())))
        .arg(case)
        .on(face)
        .env("STANDIN_TWINS", BUILT.join("twin.so"))
        .env("STANDIN_DEVICES", "2")
}

#[track_caller]
fn assert_violation(run: &Run, words: &str) {
    let outcome = run.output();
    let caught = outcome.stderr.starts_with("stand-in: ") && outcome.stderr.contains(words);
    assert!(caught && outcome.status.signal() == Some(libc::SIGABRT), "expected `{words}`\n{outcome}");
}

/// Where the first log line that holds `words` stands.
#[track_caller]
fn place(outcome: &Outcome, words: &str) -> usize {
    let found = outcome.driver_log.iter().position(|line| line.contains(words));
    found.unwrap_or_else(|| panic!("no `{words}` in {:#?}", outcome.driver_log))
}

#[test]
fn accepts_right_use() {
    let cases = [
        "polling",
        "fresh_memory_is_junk",
        "globals",
        "event_orders_streams",
        "rows_fills_and_peers",
        "host_pointer_not_followed",
        "reduction",
        "crash_in_kernel",
    ];
    for face in Target::GPUS {
        for case in cases {
            raw(face, case).succeeds();
        }
        raw(face, "limited_memory").env("STANDIN_MEMORY", "1M").succeeds();
        raw(face, "chosen_kernel_faults").env("STANDIN_FAULT_KERNEL", "add").succeeds();
        raw(face, "host_pointer_in_kernel").env("STANDIN_PAGEABLE_ACCESS", "1").succeeds();
    }
}

#[test]
fn holds_work_back_until_the_wait_and_shuts_down_at_exit() {
    for face in Target::GPUS {
        let outcome = raw(face, "round_trip").succeeds();
        let order = [
            "# mark queueing",
            "kernel=add grid=1,1,1 block=32,1,1 shared=0 parameters=3",
            "# mark waiting",
            "# start op=copy id=1",
            "# end op=kernel id=2",
            "# end op=copy id=3",
            "# return",
            "# exit device_blocks=1 device_bytes=256 pinned_blocks=1",
        ];
        assert!(order.map(|words| place(&outcome, words)).is_sorted(), "{:#?}", outcome.driver_log);
        assert_eq!(outcome.stdout, "after exit: 4\n");
    }
}

#[test]
fn a_removed_wait_gives_a_wrong_answer() {
    for face in Target::GPUS {
        raw(face, "removed_wait").fails_with(&["pageable[7] is 0, not 107"]);
        raw(face, "pinned_source_reused").fails_with(&["pageable[7] is 100, not 107"]);
    }
}

#[test]
fn catches_each_violation() {
    let cases = [
        ("removed_event", "missing wait: this copy on stream 2 reads what is written by"),
        ("host_pointer_in_copy", "is a host pointer, not a device pointer"),
        ("host_pointer_in_kernel", "add follows its argument 0"),
        ("other_devices_pointer_in_kernel", "without peer access"),
        ("device_pointer_as_host", "is a device pointer, not a host pointer"),
        ("copy_overruns", "overruns its allocation"),
        ("rows_overrun", "overruns its allocation"),
        ("kernel_overruns", "wrote past the end"),
        ("use_after_free", "is in no live allocation"),
        ("double_free", "not the start of a live allocation"),
        ("wrong_free", "is pinned memory"),
        ("free_while_busy", "released with unfinished work"),
        ("unload_while_busy", "unloaded with unfinished kernels"),
        ("wrong_context", "the current one is another, on device 1"),
        ("wrong_device_for_copy", "the memory is on device 1"),
        ("swapped_peers", "is said to be on device 0"),
        ("destroyed_stream", "is not a live stream"),
        ("empty_block", "out of range"),
        ("too_many_threads", "2048 threads exceed the limit"),
        ("missing_parameter", "the pointer to number 2"),
        ("short_parameters", "takes 24 bytes of parameters, but was given 16"),
        ("stale_counters", "counters that are not zero"),
        ("short_reduction_buffer", "the reduction buffer (8192 bytes"),
        ("shared_launch_environment", "shares its launch environment"),
        ("driver_in_host_function", "host function must not call the driver"),
        ("driver_in_forked_child", "forked child"),
        ("before_init", "not initialised"),
    ];
    for face in Target::GPUS {
        for (case, words) in cases {
            assert_violation(&raw(face, case), words);
        }
        assert_violation(&raw(face, "round_trip").env("STANDIN_TWINS", ""), "no twin for add");
    }
}

#[test]
fn each_face_has_its_vendors_own_rules() {
    assert_violation(&raw(Target::Cuda, "no_context"), "no current context");
    raw(Target::Cuda, "no_context").env("STANDIN_LAX", "1").succeeds();
    raw(Target::Hip, "no_context").succeeds();

    assert_violation(&raw(Target::Hip, "image_changed"), "HIP still refers to it");
    raw(Target::Cuda, "image_changed").succeeds();

    for (face, architecture) in [(Target::Cuda, "sm_80"), (Target::Hip, "gfx942")] {
        raw(face, "round_trip")
            .env("STANDIN_ARCH", architecture)
            .fails_with(&["ModuleLoadData(&module, image) is 209"]);
    }
}

#[test]
fn fails_the_chosen_calls() {
    for (face, call) in [(Target::Cuda, "cuMemAlloc"), (Target::Hip, "hipMalloc")] {
        let allocations = raw(face, "allocation_codes").env("STANDIN_FAIL_NAME", call);
        // The program's set-up makes the first allocation.
        let third = allocations.clone().env("STANDIN_FAIL_CALL", "3");
        assert_eq!(third.succeeds().stdout, format!("02{}", "0".repeat(38)));
        assert_eq!(third.env("STANDIN_FAIL_CODE", "719").succeeds().stdout, format!("0{}", "719".repeat(39)));

        let random =
            |seed| allocations.clone().env("STANDIN_FAIL_RATE", "0.2").env("STANDIN_SEED", seed).succeeds().stdout;
        assert_eq!(random("2"), random("2"));
        assert_ne!(random("2"), random("3"));
    }
}

#[test]
fn modelled_links_run_at_once() {
    // Each copy takes a second, so only a stall as long as that could keep the two apart.
    let outcome = raw(Target::Cuda, "two_links").env("STANDIN_LINK_SPEED", "256").succeeds();
    let last_start = place(&outcome, "# start op=copy id=1").max(place(&outcome, "# start op=copy id=2"));
    assert!(last_start < place(&outcome, "# end"), "{:#?}", outcome.driver_log);
}

fn like_a_device(face: Target) -> Run {
    Source::new("stand-in/self-test/like_a_device.cpp").target(face).build().run().env("STANDIN_DEVICES", "2")
}

#[test]
fn llvms_runtimes_run_on_the_cuda_face() {
    let under_19 = like_a_device(Target::Cuda).under(Runtime::Llvm).env("STANDIN_LAX", "1");
    let folder = tempfile::tempdir().unwrap();
    symlink("/usr/lib/llvm-22/lib/libomptarget.so", folder.path().join("libomptarget.so.19.1")).unwrap();
    let path = env::join_paths([folder.path(), &stand_in().join("cuda")]).unwrap();
    let under_22 = under_19.clone().env("LD_LIBRARY_PATH", path);
    for run in [under_19, under_22] {
        let outcome = run.succeeds();
        // Four regions, and a constructor and a destructor kernel on each device.
        assert_eq!(outcome.calls("cuLaunchKernel"), 8, "{outcome}");
        assert_eq!(outcome.stdout.matches("destroyed on the device").count(), 2, "{outcome}");
    }
}

#[test]
fn twins_behave_like_devices_under_our_runtime() {
    for face in Target::GPUS {
        let outcome = like_a_device(face).succeeds();
        assert_eq!(outcome.stdout.matches("destroyed on the device").count(), 2, "{outcome}");
    }
}
