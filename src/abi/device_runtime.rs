//! The device-runtime calls that flang emits for CPU images.
