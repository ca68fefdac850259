//! Asks libcuda for the GPUs. No CUDA context is created, so a busy GPU answers too.

use std::ffi::{c_char, c_int, c_uint};

use super::{
    DriverLibrary, Status, TEXT_BYTES, capability, compute_mode, cuda_version, number, text,
};
use crate::detect::{Answer, Sighting};

const COMPUTE_MODE: c_int = 20;
const MAJOR: c_int = 75;
const MINOR: c_int = 76;
const NO_DEVICE: Status = 100;

type Init = unsafe extern "system" fn(c_uint) -> Status;
type GetNumber = unsafe extern "system" fn(*mut c_int) -> Status;
type GetDevice = unsafe extern "system" fn(*mut c_int, c_int) -> Status;
type GetName = unsafe extern "system" fn(*mut c_char, c_int, c_int) -> Status;
type GetAttribute = unsafe extern "system" fn(*mut c_int, c_int, c_int) -> Status;

pub(in crate::detect) fn ask() -> Result<Answer, String> {
    let Some(cuda) = DriverLibrary::open("libcuda.so.1", "nvcuda.dll") else {
        return Ok(Answer::default());
    };
    // SAFETY: the types are those of cuda.h. Each pointer is to a live local of the size that the call
    // is told or expects.
    unsafe {
        let status = cuda.function::<Init>("cuInit")?(0);
        if status != 0 && status != NO_DEVICE {
            return Err(meaning(status));
        }
        let version = cuda.function::<GetNumber>("cuDriverGetVersion")?;
        let mut answer = Answer {
            cuda: number(|out| version(out)).ok().and_then(cuda_version),
            ..Answer::default()
        };
        if status == NO_DEVICE {
            return Ok(answer);
        }
        let count = cuda.function::<GetNumber>("cuDeviceGetCount")?;
        let get = cuda.function::<GetDevice>("cuDeviceGet")?;
        let name = cuda.function::<GetName>("cuDeviceGetName")?;
        let attribute = cuda.function::<GetAttribute>("cuDeviceGetAttribute")?;
        for index in 0..number(|out| count(out)).map_err(meaning)? {
            let device = number(|out| get(out, index)).map_err(meaning)?;
            let attribute = |which| number(|out| attribute(out, which, device)).map_err(meaning);
            answer.gpus.push(Sighting {
                cc: capability(attribute(MAJOR)?, attribute(MINOR)?),
                mode: attribute(COMPUTE_MODE).ok().and_then(compute_mode),
                ..Sighting::named(
                    &text(|out| name(out, TEXT_BYTES as c_int, device)).unwrap_or_default(),
                )
            });
        }
        Ok(answer)
    }
}

fn meaning(status: Status) -> String {
    let why = match status {
        34 => {
            "the libcuda that was loaded is a toolkit's stub; take its `stubs` folder off LD_LIBRARY_PATH"
        }
        101 => "CUDA_VISIBLE_DEVICES names a device twice, or one that is not valid",
        802 => "the system is not ready; with NVSwitch, start nvidia-fabricmanager",
        803 => {
            "libcuda and the kernel module are a version mismatch, as after an upgrade; reboot, or in a container remove its own libcuda"
        }
        804 => {
            "a forward compatibility libcuda was loaded, which this GPU does not support; remove `cuda-compat`"
        }
        _ => "the driver does not start; see `nvidia-smi` and `dmesg`",
    };
    format!("{why} (CUDA error {status})")
}
