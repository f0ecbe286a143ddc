//! Text as people and spreadsheets write it.

use tensor_cpu::device;
use tensor_io::{StreamReader, from_bytes};

use crate::{assert_refused, floats};

#[track_caller]
fn assert_table(file: impl AsRef<[u8]>, values: &str) {
    let table = &from_bytes(file.as_ref(), &device()).unwrap()[""];
    assert_eq!(format!("{:?}", table.to_vec::<f64>().unwrap().chunks(table.dims()[1]).collect::<Vec<_>>()), values);
}

#[test]
fn one_table_has_many_spellings() {
    let utf16: Vec<u8> = "\u{feff}1.5\t2\r\n3\t4".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [&[u8]; 8] = [
        b"a,b,\n1.5,2,\n3,4,\n",
        b"\xef\xbb\xbf1.5,2\r\n\r\n3,4",
        b"Run 3 results\n\"a,1\",\xb5m\n\"1.5\", 2 # first\n3,4\n",
        b"a;b\r1,5;2\r3;4\r",
        b"  1.5   2\n# pause\n  3\t4\n",
        b"1.5,\t2\n3,\t4\n",
        b",\na,b\n1.5,2\n3,4\n",
        &utf16,
    ];
    files.iter().for_each(|file| assert_table(file, "[[1.5, 2.0], [3.0, 4.0]]"));
}

#[test]
fn missing_cells_are_nan() {
    assert_table("a,b\n1,\n,\n", "[[1.0, NaN], [NaN, NaN]]");
    assert_table("NA,NA\n,1\n", "[[NaN, NaN], [NaN, 1.0]]");
    assert_table("\t1\n\t\n2\t\n", "[[NaN, 1.0], [NaN, NaN], [2.0, NaN]]");
}

#[test]
fn a_bad_row_is_refused_with_its_line() {
    assert_refused("1,2\n\n# note\n3\n", "line 4: ragged row");
    assert_refused("1,2O\n3,4\n", "line 1: \"2O\" in column 2 is not a number");
    assert_refused("1,2\n#DIV/0!,4\n", "line 2: \"#DIV/0!\"");
    assert_refused("1,5;2\n1.234;4\n", "line 2: \"1.234\" is ambiguous");
    assert_refused("a,b\n", "no data rows");
}

#[test]
fn our_text_may_be_edited_freely() {
    let file =
        "\u{feff}# mine\r\n\r\ntensors 1 # v\r\n tensor \"a # b\"  f32 [ 3 ]\r\n1 # one\r\n\r\n2\t3\r\nend\r\n# done";
    assert_eq!(floats(&from_bytes(file.as_bytes(), &device()).unwrap()["a # b"]), [1.0, 2.0, 3.0]);
    let mut stream = StreamReader::new(file.as_bytes());
    assert_eq!(stream.read(&device()).unwrap().unwrap().len(), 1);
    stream.finish().unwrap();
}

#[test]
fn a_bad_edit_is_refused_with_its_line() {
    let file = |body: &str| format!("tensors 1\n{body}\nend\n");
    assert_refused(file("tensor \"w\" u8 [1]\n256"), "line 3: tensor \"w\": \"256\" is not a value that u8");
    assert_refused(file("tensor \"w\" f16 [1]\n1e9"), "line 3");
    assert_refused(file("tensor \"w\" u8 [1]\n1 2"), "line 3: tensor \"w\" has more");
    assert_refused(file("tensor \"w\" u8 [2]\n1"), "line 4: tensor \"w\" has only 1");
    assert_refused(file("end"), "line 3: \"end\" follows");
    assert_refused(b"tensors 1\nmeta \"\xe9\" \"\"\nend", "not valid UTF-8");
    assert_refused("tensors 3\nend", "line 1: unknown version");
    assert_refused("tensor \"w\" u8 [1]\n1\n", "line 1: expected `tensors 1`");
}
