//! Files that PyTorch and NumPy wrote, by `data/generate.py`.

use std::io::Cursor;

use tensor_cpu::device;
use tensor_io::{Reader, from_bytes};

use crate::{assert_refused, floats};

#[test]
fn a_checkpoint_gives_its_views_under_dotted_names() {
    let dict = from_bytes(include_bytes!("data/checkpoint.pt"), &device()).unwrap();
    assert_eq!(dict.names().collect::<Vec<_>>(), ["model.weight", "model.transposed", "history.1.7"]);
    assert_eq!(floats(&dict["model.transposed"]), [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
    assert_eq!(floats(&dict["history.1.7"]), [3.0, 4.0, 5.0]);
    let (whole, row) = (dict["model.weight"].to_bytes().unwrap(), dict["history.1.7"].to_bytes().unwrap());
    assert_eq!(whole[12..].as_ptr(), row.as_ptr(), "views share their storage");
}

#[test]
fn a_pickled_module_is_refused() {
    assert_refused(include_bytes!("data/module.pt"), "pickled module");
}

#[test]
fn an_array_is_read_by_name_beside_one_of_strings() {
    let file = include_bytes!("data/mixed.npz");
    assert_refused(file, "tensor \"labels\": unsupported dtype");
    let array = Reader::new(Cursor::new(file)).unwrap().read("big_endian_fortran", &device()).unwrap();
    assert_eq!((array.dims(), floats(&array)), (&[2, 3][..], vec![0.0, 1.0, 2.0, 3.0, 4.0, 5.0]));
}
