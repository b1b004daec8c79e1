//! Prints `/api/v1/openapi.json`. `scripts/lint` makes the page's types from it.

fn main() {
    println!("{:#}", gapwatch::admin::openapi());
}
