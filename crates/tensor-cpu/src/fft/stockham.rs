//! Stockham's transform, whose passes go from one buffer to another and need no reordering.

use std::marker::PhantomData;
use std::ops::{Add, Sub};

use crate::simd::Vector;

/// The factors that have a pass, in the order that they are tried.
const RADICES: [usize; 5] = [4, 2, 3, 5, 7];

pub(super) fn has_radices(length: usize) -> bool {
    length == 1
        || RADICES
            .iter()
            .find(|&&radix| length.is_multiple_of(radix))
            .is_some_and(|radix| length > 0 && has_radices(length / radix))
}

/// A complex number in each lane.
#[derive(Clone, Copy)]
pub(super) struct Point<V> {
    pub re: V,
    pub im: V,
}

/// A signal in each lane: a vector of real parts and one of imaginary parts for each point.
pub(super) struct Signals<'a, V: Vector>(&'a mut [V::Scalar], PhantomData<V>);

impl<'a, V: Vector> Signals<'a, V> {
    pub fn new(floats: &'a mut [V::Scalar]) -> Self {
        Signals(floats, PhantomData)
    }

    #[inline(always)]
    pub fn float(&self, index: usize) -> V {
        V::load(&self.0[index * V::LANES..])
    }

    #[inline(always)]
    pub fn set_float(&mut self, index: usize, value: V) {
        value.store(&mut self.0[index * V::LANES..]);
    }

    #[inline(always)]
    pub fn get(&self, point: usize) -> Point<V> {
        let floats = &self.0[2 * point * V::LANES..][..2 * V::LANES];
        Point { re: V::load(floats), im: V::load(&floats[V::LANES..]) }
    }

    #[inline(always)]
    pub fn set(&mut self, point: usize, Point { re, im }: Point<V>) {
        let floats = &mut self.0[2 * point * V::LANES..][..2 * V::LANES];
        re.store(floats);
        im.store(&mut floats[V::LANES..]);
    }
}

/// Leaves the result in `front`. `roots` are those of `length` or of a multiple of it.
#[inline(always)]
pub(super) fn transform<'a, V: Vector>(
    front: &mut Signals<'a, V>,
    back: &mut Signals<'a, V>,
    length: usize,
    roots: &[[V::Scalar; 2]],
    is_inverse: bool,
) {
    let mut stride = 1;
    while let Some(radix) = RADICES.into_iter().find(|&radix| (length / stride).is_multiple_of(radix)) {
        let groups = length / stride / radix;
        match radix {
            2 => pass::<V, 2>(front, back, groups, stride, roots),
            3 => pass::<V, 3>(front, back, groups, stride, roots),
            4 => pass::<V, 4>(front, back, groups, stride, roots),
            5 => pass::<V, 5>(front, back, groups, stride, roots),
            _ => pass::<V, 7>(front, back, groups, stride, roots),
        }
        std::mem::swap(front, back);
        stride *= radix;
    }
    // The inverse sums are the same ones, at the negated frequencies.
    for point in 1..if is_inverse { length.div_ceil(2) } else { 0 } {
        let (own, mirrored) = (front.get(point), front.get(length - point));
        front.set(point, mirrored);
        front.set(length - point, own);
    }
}

#[inline(always)]
fn pass<V: Vector, const RADIX: usize>(
    from: &Signals<'_, V>,
    to: &mut Signals<'_, V>,
    groups: usize,
    stride: usize,
    roots: &[[V::Scalar; 2]],
) {
    let step = roots.len() / (groups * RADIX);
    let own_roots: [_; RADIX] = std::array::from_fn(|k| roots[k * step * groups]);
    for group in 0..groups {
        let twiddles: [_; RADIX] = std::array::from_fn(|k| roots[k * group * step]);
        for offset in 0..stride {
            let mut points = [from.get(stride * group + offset); RADIX];
            for (k, point) in points.iter_mut().enumerate().skip(1) {
                *point = from.get(stride * (group + k * groups) + offset);
            }
            for (k, sum) in butterfly(points, &own_roots).into_iter().enumerate() {
                to.set(
                    stride * (RADIX * group + k) + offset,
                    if k == 0 || group == 0 { sum } else { sum.times(twiddles[k]) },
                );
            }
        }
    }
}

/// The transform of `RADIX` points. An odd radix takes opposite points together, which halves the products.
#[inline(always)]
fn butterfly<V: Vector, const RADIX: usize>(
    x: [Point<V>; RADIX],
    roots: &[[V::Scalar; 2]; RADIX],
) -> [Point<V>; RADIX] {
    let mut y = x;
    match x[..] {
        [a, b] => y.copy_from_slice(&[a + b, a - b]),
        [a, b, c, d] => {
            let (evens, odds) = ([a + c, a - c], [b + d, (b - d).over_i()]);
            y.copy_from_slice(&[evens[0] + odds[0], evens[1] + odds[1], evens[0] - odds[0], evens[1] - odds[1]]);
        }
        _ => {
            for k in 1..=RADIX / 2 {
                let (mut cosines, mut sines) = (x[0], Point { re: V::zero(), im: V::zero() });
                for j in 1..=RADIX / 2 {
                    let [cosine, sine] = roots[j * k % RADIX];
                    cosines = (x[j] + x[RADIX - j]).mul_add(V::splat(cosine), cosines);
                    sines = (x[j] - x[RADIX - j]).mul_add(V::splat(sine), sines);
                }
                (y[0], y[k], y[RADIX - k]) =
                    (y[0] + (x[k] + x[RADIX - k]), cosines - sines.over_i(), cosines + sines.over_i());
            }
        }
    }
    y
}

impl<V: Vector> Point<V> {
    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Point { re: self.re, im: -self.im }
    }

    #[inline(always)]
    pub fn over_i(self) -> Self {
        Point { re: self.im, im: -self.re }
    }

    #[inline(always)]
    pub fn scaled(self, factor: V) -> Self {
        Point { re: self.re * factor, im: self.im * factor }
    }

    #[inline(always)]
    fn mul_add(self, factor: V, addend: Self) -> Self {
        Point { re: self.re.mul_add(factor, addend.re), im: self.im.mul_add(factor, addend.im) }
    }

    #[inline(always)]
    pub fn times(self, [re, im]: [V::Scalar; 2]) -> Self {
        let (re, im) = (V::splat(re), V::splat(im));
        Point { re: self.im.neg_mul_add(im, self.re * re), im: self.re.mul_add(im, self.im * re) }
    }
}

impl<V: Vector> Add for Point<V> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Point { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<V: Vector> Sub for Point<V> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Point { re: self.re - other.re, im: self.im - other.im }
    }
}
