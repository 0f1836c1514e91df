//! Records where libtorch is in the binary, so that it runs with no environment variable set.

use std::{env, fs};

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    let folder = env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder");
    let folder = fs::canonicalize(&folder).unwrap_or_else(|_| folder.into());
    println!("cargo:rustc-link-arg=-Wl,-rpath,{}", folder.display());
}
