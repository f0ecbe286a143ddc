//! Any text is a table or is refused, and each of its columns has a value for each row or is refused.

#![no_main]

use tensor_core::DType;
use tensor_io::TableOptions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (cpu, detected) = (tensor_cpu::device(), TableOptions::new());
    let spaced = detected.clone().with_delimiter(' ').with_header(true).with_lines(2..);
    let bare = detected.clone().with_header(false).with_decimal_mark(',');
    for table in [detected, spaced, bare].iter().flat_map(|options| options.read(bytes)) {
        let rows = table.row_count();
        assert!(table.names().is_empty() || table.names().len() == table.column_count());
        for column in 0..table.column_count().min(4) {
            for dtype in [DType::F32, DType::I64] {
                assert!(table.numbers([column], dtype, &cpu).map_or(true, |numbers| numbers.dims() == [rows, 1]));
            }
            assert!(table.classes(column, &cpu).map_or(true, |(indices, _)| indices.dims() == [rows]));
        }
    }
});
