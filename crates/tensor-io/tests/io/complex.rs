//! Complex tensors in every format that has them.

use tensor_core::{DType, Result, StateDict, Tensor};
use tensor_io::{from_bytes, load, save};

fn numbers(dtype: DType) -> Result<Tensor> {
    Tensor::new([[[1.5, -2.0], [0.0, 3.0]], [[-4.0, 0.25], [5.0, 6.0]]], &tensor_cpu::device())?
        .view_as_complex()?
        .t()?
        .cast(dtype)
}

#[test]
fn they_come_back_or_are_refused_by_name() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for extension in ["npy", "npz", "safetensors", "tensors", "tensors.txt", "csv", "gguf"] {
        for dtype in [DType::C64, DType::C128] {
            let (path, z) = (folder.path().join(format!("z.{extension}")), numbers(dtype)?);
            let is_held = !["csv", "gguf"].contains(&extension) && (extension, dtype) != ("safetensors", DType::C128);
            match save(&path, &StateDict::from_iter([("z", z.clone())])) {
                Ok(()) => {
                    let loaded = load(&path, z.device())?;
                    assert!(
                        is_held && loaded.iter().all(|(_, own)| own.dtype() == dtype && own.equal(&z).unwrap()),
                        "{extension}"
                    );
                }
                Err(error) => assert!(
                    !is_held && ["complex", dtype.name()].iter().any(|word| error.to_string().contains(word)),
                    "{error}"
                ),
            }
        }
    }
    Ok(())
}

#[test]
fn files_of_version_2_load_and_are_written_the_same() -> Result<()> {
    let (folder, dict) =
        (tempfile::tempdir()?, StateDict::from_iter([("c64", numbers(DType::C64)?), ("c128", numbers(DType::C128)?)]));
    for (name, stored) in [
        ("v2.tensors", &include_bytes!("data/v2.tensors")[..]),
        ("v2.tensors.txt", include_bytes!("data/v2.tensors.txt")),
    ] {
        let loaded = from_bytes(stored, &tensor_cpu::device())?;
        assert!(dict.iter().all(|(name, z)| loaded[name].dtype() == z.dtype() && loaded[name].equal(z).unwrap()));
        save(folder.path().join(name), &dict)?;
        assert_eq!(std::fs::read(folder.path().join(name))?, stored);
    }
    Ok(())
}

#[test]
fn pytorchs_lazy_conjugate_is_resolved() -> Result<()> {
    let loaded = from_bytes(include_bytes!("data/conjugate.pt"), &tensor_cpu::device())?;
    assert_eq!(loaded["z"].view_as_real()?.to_vec::<f32>()?, [1.0, -2.0]);
    Ok(())
}
