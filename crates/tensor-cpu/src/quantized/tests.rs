//! Every format on every instruction set, against core's decoder and sums in `f64`.

use tensor_core::backend::quantized::{Encoding, FORMATS, Fields, Format, Packed, QuantizedProduct, Scale, decode};
use tensor_core::backend::{Layout, Outcome, QuantizedKernels};
use tensor_core::{DType, Rng};

use super::product;
use crate::simd::Isa;
use crate::simd::dots::DotSet;
use crate::{Builder, Cpu};

const ROWS: usize = 37;
const COLUMNS: usize = 512;

/// Any bits, but for scales of an ordinary size. The first rows have the extreme codes, which overflow a careless sum.
fn any_blocks(format: &Format, rng: &mut Rng) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..format.quantization.bytes_of(ROWS * COLUMNS)).map(|_| rng.next_u64() as u8).collect();
    for (position, block) in bytes.chunks_mut(format.bytes).enumerate() {
        let mut fields = Fields::default();
        fields.read(format, block);
        if let row @ ..2 = position * format.block / COLUMNS {
            fields.integers[..format.block].fill([0, u8::MAX >> (8 - format.code_bits)][row]);
        }
        let ordinary = |bits: u16| bits & 0x83ff | 0x2000;
        fields.scale = if let Scale::Exponent = format.scale { 120 + fields.scale % 8 } else { ordinary(fields.scale) };
        fields.offset = ordinary(fields.offset);
        fields.write(format, block);
    }
    bytes
}

fn decoded(format: &Format, bytes: &[u8]) -> Vec<f32> {
    let mut values = vec![0.0; ROWS * COLUMNS];
    decode(format.quantization, bytes, &mut values);
    values
}

fn with_matrix(cpu: &Cpu, format: &Format, mut bytes: &[u8], body: impl FnOnce(Packed<'_>)) {
    let encoding = Encoding { quantization: format.quantization, rows: ROWS, columns: COLUMNS };
    let buffer = cpu.pack(encoding, &mut |rows| Ok(std::io::Read::read_exact(&mut bytes, rows)?)).unwrap();
    body(Packed { buffer: &*buffer, encoding });
}

#[test]
fn repacking_loses_no_bit_and_adds_little() {
    let (cpu, rng) = (Builder::new().backend(Some(2), None), &mut Rng::new(0));
    for (position, format) in FORMATS.iter().enumerate() {
        assert_eq!(format.quantization as usize, position);
        let bytes: Vec<u8> = (0..format.quantization.bytes_of(ROWS * COLUMNS)).map(|_| rng.next_u64() as u8).collect();
        with_matrix(&cpu, format, &bytes, |matrix| {
            let row_bytes = matrix.encoding.row_bytes();
            assert!(matrix.buffer.byte_len() as f64 <= 1.04 * (ROWS.next_multiple_of(16) * row_bytes) as f64);
            let mut back = vec![0; bytes.len() - 3 * row_bytes];
            cpu.unpack(matrix, 3, &mut back).unwrap();
            assert!(back == bytes[3 * row_bytes..], "{}", format.quantization);
        });
    }
}

#[test]
fn products_of_inputs_that_need_no_rounding_are_exact_and_do_not_depend_on_the_other_rows() {
    const INPUTS: usize = 35;
    let rng = &mut Rng::new(1);
    // Each run reaches 127 times its scale, and the first rows do so throughout.
    let input = |position: usize| match (position / COLUMNS, position % 32) {
        (0, _) | (2.., 0) => 127.0,
        (1, _) => -127.0,
        _ => (rng.next_u64() % 255) as f32 - 127.0,
    } / (1 << (position / 32 % 3)) as f32;
    let inputs: Vec<f32> = (0..INPUTS * COLUMNS).map(input).collect();
    for format in &FORMATS {
        let bytes = any_blocks(format, rng);
        let weights = decoded(format, &bytes);
        for (isa, set) in Isa::available().into_iter().flat_map(|isa| DotSet::within(isa).map(move |set| (isa, set))) {
            let cpu = Builder::new().backend(Some(2), Some(isa));
            with_matrix(&cpu, format, &bytes, |weight| {
                let multiply = |inputs: &[f32], rows: std::ops::Range<usize>| {
                    let (count, mut held) = (inputs.len() / COLUMNS, cpu.scratch::<f32>(inputs.len()).unwrap());
                    held.copy_from_slice(inputs);
                    let mut output = cpu.scratch::<f32>(count * rows.len()).unwrap();
                    let [from, to] = [COLUMNS, rows.len()].map(|width| Layout::contiguous(&[count, width]));
                    let product = QuantizedProduct { input: held.view(DType::F32, &from), weight, rows, bias: None };
                    let outcome = product::run(&cpu, set, format, product, output.view_mut(DType::F32, &to));
                    assert!(matches!(outcome, Ok(Outcome::Done)));
                    output.to_vec()
                };
                let all = multiply(&inputs, 0..ROWS);
                for (input, results) in inputs.chunks(COLUMNS).zip(all.chunks(ROWS)) {
                    assert_eq!(multiply(input, 5..ROWS - 1), results[5..ROWS - 1]);
                    for (row, &result) in weights.chunks(COLUMNS).zip(results) {
                        let terms = row.iter().zip(input).map(|(&w, &x)| f64::from(w) * f64::from(x));
                        let (exact, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                        let case = format!("{} on {set:?}", format.quantization);
                        assert!((f64::from(result) - exact).abs() <= 2e-6 * size, "{case}: {result}, not {exact}");
                    }
                }
            });
        }
    }
}
