//! Calls to functions whose parameter count is known only at run time. The compiler makes every
//! parameter of a kernel or an outlined region one 8-byte integer, so none goes in an SSE register.

use std::arch::asm;

const IN_REGISTERS: usize = 6;

/// # Safety
/// `function` is the address of a C function that takes these arguments, and does not unwind.
#[inline]
pub unsafe fn with_words(function: usize, arguments: &[u64]) {
    let register = |index| arguments.get(index).copied().unwrap_or(0u64);
    let on_stack = arguments.get(IN_REGISTERS..).unwrap_or_default();
    // The stack pointer moves inside a function with unwind information, so debuggers can walk through.
    if !on_stack.is_empty() {
        // SAFETY: the caller's contract, and there are more arguments than registers.
        return unsafe { with_stack_words(function, arguments.as_ptr(), on_stack.len()) };
    }
    // SAFETY: the caller's contract; the callee ignores registers that it has no parameter for.
    unsafe {
        asm!("call {function}", function = in(reg) function,
            in("rdi") register(0), in("rsi") register(1), in("rdx") register(2),
            in("rcx") register(3), in("r8") register(4), in("r9") register(5), clobber_abi("C"));
    }
}

/// # Safety
/// As for [`with_words`]. `arguments` holds six words and then `on_stack` more, at least one.
#[unsafe(naked)]
unsafe extern "C" fn with_stack_words(function: usize, arguments: *const u64, on_stack: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rdi",
        "mov r10, rsi",
        // An odd count needs a word of padding to keep the stack 16-byte aligned at the call.
        "test dl, 1",
        "jz 2f",
        "push rax",
        "2: push qword ptr [r10 + 40 + 8 * rdx]",
        "dec rdx",
        "jnz 2b",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]",
        "mov r8, [r10 + 32]",
        "mov r9, [r10 + 40]",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Defines a C function that takes any number of 8-byte integers, as libomp's variadic routines
/// do, and passes `$handler` a pointer to them, laid out as one array that it may change.
macro_rules! variadic_function {
    ($(#[$doc:meta])* $visibility:vis $name:ident => $handler:path) => {
        $(#[$doc])*
        ///
        /// # Safety
        /// Only C may call this, with the arguments that the handler expects.
        #[unsafe(naked)]
        $visibility unsafe extern "C" fn $name() {
            // The return address steps aside, so that the registers can join the arguments on the stack.
            std::arch::naked_asm!(
                ".cfi_startproc",
                "mov r11, [rsp]",
                ".cfi_register rip, r11",
                "sub rsp, 56",
                ".cfi_def_cfa_offset 64",
                "mov [rsp + 8], r11",
                ".cfi_offset rip, -56",
                "mov [rsp + 16], rdi",
                "mov [rsp + 24], rsi",
                "mov [rsp + 32], rdx",
                "mov [rsp + 40], rcx",
                "mov [rsp + 48], r8",
                "mov [rsp + 56], r9",
                "lea rdi, [rsp + 16]",
                "call {handler}",
                "mov r11, [rsp + 8]",
                "mov [rsp + 56], r11",
                ".cfi_offset rip, -8",
                "add rsp, 56",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    };
}
pub(super) use variadic_function;

/// A pointer as an argument.
pub fn word<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}
