//! Generates the service from a description in Rust, so that the build needs no `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let reserve = Method::builder()
        .name("reserve")
        .route_name("Reserve")
        .input_type("crate::Reservation")
        .output_type("crate::Receipt")
        .codec_path("tonic_prost::ProstCodec")
        .build();
    Builder::new().compile(&[Service::builder().name("Inventory").package("shop").method(reserve).build()]);
    println!("cargo::rerun-if-changed=build.rs");
}
