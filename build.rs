//! Records where libtorch is, so that what we build runs with no environment variable set.

use std::{env, fs};

fn main() {
    // A wheel names a place relative to itself instead.
    println!("cargo:rerun-if-env-changed=AUTOENC_RPATH");
    let rpath = env::var("AUTOENC_RPATH").unwrap_or_else(|_| {
        let folder = env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys names libtorch's folder");
        fs::canonicalize(&folder).map_or(folder, |real| real.display().to_string())
    });
    println!("cargo:rustc-link-arg=-Wl,-rpath,{rpath}");
}
