//! Checks each factorisation by the equations that define it, on matrices that are known to break them.

mod batches;
mod dense;

use dense::{Matrix, awkward_matrices, awkward_spectra, factorize_on, largest, product, random, reflected};
use tensor_core::backend::Factorization::{self, *};

use crate::fixture::backends;

const KINDS: [Factorization; 8] = [
    Solve,
    Determinant,
    Cholesky,
    Qr,
    Svd { vectors: true },
    Svd { vectors: false },
    Eigh { vectors: true },
    Eigh { vectors: false },
];

/// On the widest instruction set, with several threads.
fn factorize(kind: Factorization, inputs: [&Matrix; 2]) -> tensor_core::Result<Vec<Vec<f64>>> {
    thread_local!(static CPU: crate::Cpu = backends().pop().unwrap().into_iter().last().unwrap());
    CPU.with(|cpu| factorize_on(cpu, kind, &[inputs]))
}

fn run(kind: Factorization, a: &Matrix) -> Vec<Vec<f64>> {
    factorize(kind, [a, a]).unwrap_or_else(|error| panic!("{kind:?} {a:?} {error}"))
}

fn shaped(rows: usize, values: &[f64]) -> Matrix {
    Matrix { rows, columns: values.len() / rows, values: values.to_vec() }
}

fn scaled_columns(a: &Matrix, factors: &[f64]) -> Matrix {
    Matrix::from_fn(a.rows, a.columns, |i, j| a[(i, j)] * factors[j])
}

#[track_caller]
fn assert_near(actual: &Matrix, expected: &Matrix, scale: f64) {
    let errors: Vec<_> = actual.values.iter().zip(&expected.values).map(|(a, b)| a - b).collect();
    assert!(largest(&errors) <= 1e-12 * scale, "{actual:?} is {:e} from {expected:?}", largest(&errors));
}

#[track_caller]
fn assert_orthonormal_columns(q: &Matrix) {
    assert_near(&product(&q.transposed(), q), &Matrix::identity(q.columns), 1.0);
}

/// The last two take several panels.
const SIZES: [usize; 9] = [1, 2, 3, 4, 6, 9, 20, 33, 70];

#[test]
fn qr_and_svd_rebuild_the_matrix_from_orthonormal_factors() {
    for (m, n) in SIZES.into_iter().flat_map(|m| SIZES.map(|n| (m, n))) {
        for a in awkward_matrices(m, n) {
            let (k, size, factors) = (m.min(n), largest(&a.values), run(Qr, &a));
            let (q, r) = (shaped(m, &factors[0]), shaped(k, &factors[1]));
            assert_orthonormal_columns(&q);
            assert!((0..k).all(|i| largest(&r.row(i)[..i]) == 0.0));
            assert_near(&product(&q, &r), &a, size);

            let factors = run(Svd { vectors: true }, &a);
            let (s, u, vh) = (&factors[0], shaped(m, &factors[1]), shaped(k, &factors[2]));
            assert_orthonormal_columns(&u);
            assert_orthonormal_columns(&vh.transposed());
            assert!(s.is_sorted_by(|a, b| a >= b) && s[k - 1] >= 0.0);
            assert_near(&product(&scaled_columns(&u, s), &vh), &a, size);
            assert_eq!(&run(Svd { vectors: false }, &a)[0], s);
        }
    }
}

#[test]
fn eigh_diagonalises_the_lower_triangle() {
    for a in SIZES.into_iter().flat_map(|n| awkward_matrices(n, n)) {
        let n = a.rows;
        let results =
            run(Eigh { vectors: true }, &Matrix::from_fn(n, n, |i, j| if j > i { f64::NAN } else { a[(i, j)] }));
        let (values, vectors) = (&results[0], shaped(n, &results[1]));
        let mirrored = Matrix::from_fn(n, n, |i, j| a[(i.max(j), i.min(j))]);
        assert_orthonormal_columns(&vectors);
        assert!(values.is_sorted());
        assert_eq!(&run(Eigh { vectors: false }, &mirrored)[0], values);
        assert_near(&product(&mirrored, &vectors), &scaled_columns(&vectors, values), largest(&mirrored.values));
    }
}

#[test]
fn eig_finds_unit_eigenvectors_and_values_that_add_up_to_the_trace() {
    // The rows of the last are padded in memory.
    for a in SIZES.into_iter().flat_map(|n| awkward_matrices(n, n)).chain([random(128, 128, 3)]) {
        let (n, size, results) = (a.rows, largest(&a.values), run(Eig { vectors: true }, &a));
        let (re, im, x, y) = (&results[0], &results[1], shaped(n, &results[2]), shaped(n, &results[3]));
        assert_near(&product(&a, &x), &Matrix::from_fn(n, n, |i, j| x[(i, j)] * re[j] - y[(i, j)] * im[j]), size);
        assert_near(&product(&a, &y), &Matrix::from_fn(n, n, |i, j| x[(i, j)] * im[j] + y[(i, j)] * re[j]), size);
        let lengths = Matrix::from_fn(1, n, |_, j| (0..n).map(|i| x[(i, j)].powi(2) + y[(i, j)].powi(2)).sum());
        assert_near(&lengths, &Matrix::from_fn(1, n, |_, _| 1.0), 1.0);
        assert!((0..n).map(|k| re[k] - a[(k, k)]).sum::<f64>().abs() <= 1e-12 * size);
        assert!(re.iter().zip(im).is_sorted());
        assert_eq!(run(Eig { vectors: false }, &a), results[..2]);
    }
}

#[test]
fn balancing_keeps_the_eigenvalues_of_a_badly_scaled_matrix() {
    let plain = random(5, 5, 7);
    let skewed = Matrix::from_fn(5, 5, |i, j| plain[(i, j)] * 1e8f64.powi(i as i32 - j as i32));
    let values = |a| shaped(2, &run(Eig { vectors: false }, a).concat());
    assert_near(&values(&skewed), &values(&plain), 1.0);
}

#[test]
fn solve_and_cholesky_invert_their_products() {
    for n in SIZES.into_iter().chain([64, 200, 790]) {
        let (a, b) = (random(n, n, 4), random(n, n.min(200) + 3, 5));
        let x = shaped(n, &factorize(Solve, [&a, &b]).unwrap()[0]);
        assert_near(&product(&a, &x), &b, largest(&x.values));
        let l = Matrix::from_fn(n, n, |i, j| if j < i { a[(i, j)] } else { (3 + n / 4) as f64 * f64::from(i == j) });
        let whole = product(&l, &l.transposed());
        let lower = Matrix::from_fn(n, n, |i, j| if j > i { f64::NAN } else { whole[(i, j)] });
        assert_near(&shaped(n, &run(Cholesky, &lower)[0]), &l, 1.0);
    }
}

#[test]
fn determinants_survive_pivoting_singularity_and_extreme_scales() {
    assert_eq!(run(Determinant, &shaped(2, &[0.0, 2.0, 4.0, 1.0])).concat()[..2], [-8.0, -1.0]);
    assert_eq!(run(Determinant, &shaped(2, &[1.0, 2.0, 3.0, 6.0])).concat(), [0.0, 0.0, f64::NEG_INFINITY]);
    let extreme = Matrix::from_fn(4, 4, |i, j| f64::from(i == j) * [1e200, 1e200, 1e-200, 1e-200][i]);
    assert!((run(Determinant, &extreme)[0][0] - 1.0).abs() < 1e-12);
}

#[test]
fn matrices_without_an_answer_are_errors() {
    let message = |kind, values: [f64; 4]| factorize(kind, [&shaped(2, &values); 2]).unwrap_err().to_string();
    assert_eq!(message(Solve, [1.0, 2.0, 3.0, 6.0]), "the matrix is singular");
    assert!(message(Cholesky, [1.0, 2.0, 2.0, 1.0]).starts_with("the matrix is not positive definite"));
    for kind in [Svd { vectors: true }, Eigh { vectors: false }, Eig { vectors: true }] {
        assert_eq!(message(kind, [1.0, 0.0, f64::NAN, 1.0]), "the matrix holds NaN or an infinity");
    }
}

#[test]
fn a_large_determinant_is_the_product_of_those_of_its_triangular_factors() {
    let (n, base) = (75, random(75, 75, 8));
    let lower = Matrix::from_fn(n, n, |i, j| if j < i { base[(i, j)] / 4.0 } else { f64::from(i == j) });
    let upper = Matrix::from_fn(n, n, |i, j| if j > i { base[(i, j)] / 4.0 } else { -2.0 * f64::from(i == j) });
    // Reversing 75 rows takes 37 swaps.
    let whole = product(&lower, &upper);
    let reversed = Matrix::from_fn(n, n, |i, j| whole[(n - 1 - i, j)]);
    assert!((run(Determinant, &reversed)[0][0] / 2f64.powi(75) - 1.0).abs() < 1e-12);
}

#[test]
fn no_bit_depends_on_the_thread_count() {
    let square = random(300, 300, 9);
    let square = product(&square, &square.transposed());
    let oblong = [random(900, 70, 1), random(70, 900, 2), random(9000, 9, 3), random(200, 270, 4)];
    let cases = KINDS.map(|kind| (kind, &square)).into_iter();
    for (kind, a) in cases.chain(oblong.iter().flat_map(|a| [(Qr, a), (Svd { vectors: true }, a)])) {
        for [one, several] in backends() {
            let results = [one, several].map(|cpu| factorize_on::<f64>(&cpu, kind, &[[a, a]]).unwrap());
            assert!(results[0] == results[1], "{kind:?} {a:?}");
        }
    }
}

/// A few roundings for each halving, where [`assert_near`] allows thousands.
const TIGHT: f64 = 0.02;

#[test]
fn known_spectra_are_found_on_every_instruction_set() {
    for [_, cpu] in backends() {
        for (n, spectrum) in
            [7, 17, 50, 131].into_iter().flat_map(|n| awkward_spectra(n).into_iter().map(move |s| (n, s)))
        {
            let (size, mut sorted) = (largest(&spectrum) * TIGHT, spectrum.clone());
            let diagonal = |m| Matrix::from_fn(m, n, |i, j| if i == j { spectrum[j] } else { 0.0 });
            let a = reflected(&reflected(&diagonal(n), 1).transposed(), 1);
            let results = factorize_on::<f64>(&cpu, Eigh { vectors: true }, &[[&a, &a]]).unwrap();
            let vectors = shaped(n, &results[1]);
            sorted.sort_by(f64::total_cmp);
            assert_near(&shaped(1, &results[0]), &shaped(1, &sorted), size);
            assert_near(&product(&vectors.transposed(), &vectors), &Matrix::identity(n), TIGHT);
            assert_near(&product(&a, &vectors), &scaled_columns(&vectors, &results[0]), size);

            sorted.iter_mut().for_each(|value| *value = value.abs());
            sorted.sort_by(|a, b| b.total_cmp(a));
            for m in [n, 2 * n] {
                let a = reflected(&reflected(&diagonal(m), 2).transposed(), 3);
                let results = factorize_on::<f64>(&cpu, Svd { vectors: true }, &[[&a, &a]]).unwrap();
                assert_near(&shaped(1, &results[0]), &shaped(1, &sorted), size);
                assert_is_svd(&a, &results, TIGHT);
            }
        }
    }
}

#[track_caller]
fn assert_is_svd(a: &Matrix, factors: &[Vec<f64>], slack: f64) {
    let (s, k) = (&factors[0], factors[0].len());
    let (u, vh) = (shaped(a.rows, &factors[1]), shaped(k, &factors[2]));
    assert_near(&product(&u.transposed(), &u), &Matrix::identity(k), slack);
    assert_near(&product(&vh, &vh.transposed()), &Matrix::identity(k), slack);
    assert_near(&product(&scaled_columns(&u, s), &vh), a, s[0] * slack);
}

/// These reach divide and conquer as they are: Wilkinson's with its close pairs, copies of it glued together, and
/// others.
#[test]
fn hard_tridiagonal_and_bidiagonal_matrices_keep_orthogonal_vectors() {
    let n = 210;
    let noise = random(2, n, 6);
    let bands: [&dyn Fn(usize) -> [f64; 2]; 9] = [
        &|i| [(i as f64 - 104.5).abs(), 1.0],
        &|i| [((i % 21) as f64 - 10.0).abs(), if i % 21 == 20 { 1e-8 } else { 1.0 }],
        &|i| [((i % 21) as f64 - 10.0).abs(), if i % 21 == 20 { 1e-14 } else { 1.0 }],
        &|_| [2.0, -1.0],
        &|_| [0.0, 1.0],
        &|_| [1.0, 1e-15],
        &|i| [0.0, ((i + 1) as f64 * (n - i - 1) as f64).sqrt()],
        &|i| [0.7f64.powi(i as i32); 2],
        &|i| [0, 1].map(|row| (30.0 * noise[(row, i)]).exp()),
    ];
    for band in bands {
        let upper = Matrix::from_fn(n, n, |i, j| if j == i || j == i + 1 { band(i)[j - i] } else { 0.0 });
        assert_is_svd(&upper.transposed(), &run(Svd { vectors: true }, &upper.transposed()), TIGHT);
        let a = Matrix::from_fn(n, n, |i, j| upper[(i.min(j), i.max(j))]);
        let results = run(Eigh { vectors: true }, &a);
        let vectors = shaped(n, &results[1]);
        assert_near(&product(&vectors.transposed(), &vectors), &Matrix::identity(n), TIGHT);
        assert_near(&product(&a, &vectors), &scaled_columns(&vectors, &results[0]), largest(&results[0]) * TIGHT);
    }
}

/// In tests these sizes count as large, so they take many blocked rounds before the passes that write.
#[test]
fn blocked_reductions_rebuild_the_matrix() {
    for n in [203, 300] {
        for base in [random(n, n, 5), product(&random(n, 70, 6), &random(70, n, 7))] {
            assert_is_svd(&base, &run(Svd { vectors: true }, &base), TIGHT);
            let a = Matrix::from_fn(n, n, |i, j| base[(i, j)] + base[(j, i)]);
            let results = run(Eigh { vectors: true }, &a);
            let vectors = shaped(n, &results[1]);
            assert_near(&product(&vectors.transposed(), &vectors), &Matrix::identity(n), TIGHT);
            assert_near(&product(&a, &vectors), &scaled_columns(&vectors, &results[0]), largest(&results[0]) * TIGHT);
        }
    }
}

#[test]
fn a_diagonal_keeps_its_tiniest_values() {
    for n in [5, 40] {
        let values = Vec::from_iter((0..n).map(|k| 0.1f64.powi(k * 60 / n)));
        let a = Matrix::from_fn(values.len(), values.len(), |i, j| if i == j { -values[i] } else { 0.0 });
        assert_eq!(run(Svd { vectors: false }, &a)[0], values);
        assert_eq!(run(Eigh { vectors: false }, &a)[0], Vec::from_iter(values.iter().map(|value| -value)));
    }
}

#[test]
fn very_oblong_matrices_are_rebuilt() {
    for (m, n) in [(5000, 1), (4100, 3), (9001, 9), (2100, 40), (333, 100), (3000, 200)] {
        let base = random(m, n, 3);
        let repeated = Matrix::from_fn(m, n, |i, j| if i < m / 2 { 0.0 } else { base[(i, j / 2)] * 1e-200 });
        for a in [base.transposed(), repeated.transposed(), base, repeated] {
            assert_is_svd(&a, &run(Svd { vectors: true }, &a), 1.0);
            let factors = run(Qr, &a);
            let (q, r) = (shaped(a.rows, &factors[0]), shaped(n, &factors[1]));
            assert_orthonormal_columns(&q);
            assert_near(&product(&q, &r), &a, largest(&a.values));
        }
    }
}

#[test]
fn bands_keep_the_signs_of_lapack() {
    // LAPACK leaves a triangle alone, and otherwise gives R's diagonal the sign opposite to the element that it
    // replaces.
    let (m, n, noise) = (3000, 6, random(3000, 6, 1));
    let signs = [1.0, -1.0, -1.0, 1.0, -1.0, 1.0];
    for (below, flip) in [(0.0, 1.0), (1e-3, -1.0)] {
        let a = Matrix::from_fn(m, n, |i, j| if i == j { signs[j] } else { below * noise[(i, j)] });
        let r = shaped(n, &run(Qr, &a)[1]);
        assert!((0..n).all(|k| r[(k, k)].signum() == flip * signs[k]));
    }
}

#[test]
fn values_that_are_not_finite_are_refused_or_spread() {
    for (n, bad) in [3, 13, 45].into_iter().flat_map(|n| [f64::NAN, f64::INFINITY].map(|bad| (n, bad))) {
        for place in [(0, 0), (n / 2, 1), (n - 1, 0), (n - 1, n - 1)] {
            let noise = random(n, n, 1);
            let a = Matrix::from_fn(n, n, |i, j| {
                if (i, j) == place { bad } else { noise[(i, j)] + if i == j { 50.0 } else { 0.0 } }
            });
            for kind in KINDS {
                match (kind, factorize(kind, [&a, &a])) {
                    (Svd { .. } | Eigh { .. }, outcome) => assert!(outcome.unwrap_err().to_string().contains("NaN")),
                    (Cholesky, Err(error)) => assert!(bad.is_infinite() && error.to_string().contains("definite")),
                    (_, outcome) => assert!(!largest(&outcome.unwrap().concat()).is_finite(), "{kind:?} {place:?}"),
                }
            }
        }
    }
}
