//! Compiles our CUDA sources for the GPU at hand.

use anyhow::{Context, Result, bail, ensure};
use cudarc::nvrtc::{Ptx, result as nvrtc, sys};
use std::ffi::{CStr, CString};

/// CUDA sources that are compiled together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Program {
    /// What every training needs.
    Common,
    /// It takes a second to compile, so only a training that uses it waits for that.
    Dense { bf16: bool },
}

impl Program {
    pub fn kernel_names(self) -> &'static [&'static str] {
        match self {
            Self::Common => &["make_batches", "update_parameters"],
            Self::Dense { .. } => &["train_dense"],
        }
    }

    fn source(self) -> String {
        let own = match self {
            Self::Common => include_str!("batches.cu").to_owned(),
            Self::Dense { bf16 } => {
                format!("#define BF16 {}\n{}", u8::from(bf16), include_str!("dense.cu"))
            }
        };
        [include_str!("update.cu"), &own].concat()
    }

    /// To machine code for a GPU of this compute capability. PTX would not do, since a driver refuses
    /// that of a compiler newer than itself.
    pub fn compile(self, (major, minor): (i32, i32)) -> Result<Ptx> {
        // This library of torch's brings in torch's own NVRTC, which lies on no search path.
        super::libtorch::open_for_good("libcaffe2_nvrtc.so").ok();
        // SAFETY: it only tries to open the library.
        ensure!(unsafe { sys::is_culib_present() }, "torch's CUDA compiler, NVRTC, is missing");
        let options = [
            &format!("--gpu-architecture=sm_{major}{minor}"),
            // Denormal numbers are flushed as on the CPU. Quotients and roots are within two last bits.
            "--ftz=true",
            "--prec-div=false",
            "--prec-sqrt=false",
        ];
        let source = CString::new(self.source())?;
        let program = nvrtc::create_program(&source, Some(c"autoenc.cu"))?;
        // SAFETY: the program is alive until it is destroyed here.
        unsafe {
            let code = machine_code(program, &options);
            nvrtc::destroy_program(program)?;
            code.map(Ptx::from_binary).context("NVRTC cannot compile autoenc's kernels")
        }
    }
}

/// # Safety
/// `program` has been created, and not yet destroyed.
unsafe fn machine_code(program: sys::nvrtcProgram, options: &[&str]) -> Result<Vec<u8>> {
    // SAFETY: the log ends with a zero, and the code's buffer has the size that NVRTC asks for.
    unsafe {
        if nvrtc::compile_program(program, options).is_err() {
            let log = nvrtc::get_program_log(program)?;
            bail!("{}", CStr::from_ptr(log.as_ptr()).to_string_lossy());
        }
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut code = vec![0_u8; size];
        sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result()?;
        Ok(code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// NVRTC needs no GPU. Torch's default wheel brings it in, and the wheel for the CPU has none.
    #[test]
    fn the_kernels_compile_for_the_oldest_gpus_that_they_serve() {
        if super::super::load_cuda().is_err() {
            return;
        }
        Program::Common.compile((7, 5)).unwrap();
        for bf16 in [false, true] {
            Program::Dense { bf16 }.compile((8, 0)).unwrap();
        }
    }
}
