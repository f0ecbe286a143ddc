//! SentencePiece's merging: of all neighbours that make a token, those with the best score first, and of those the
//! leftmost. A list of merges could not say that two have one score.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use tokenizers::{Model, Tokenizer};

/// Two neighbours, and the token that they make.
struct Merge {
    score: f32,
    places: [usize; 2],
    ids: [u32; 2],
    merged: u32,
}

impl Ord for Merge {
    fn cmp(&self, other: &Merge) -> Ordering {
        self.score.total_cmp(&other.score).then(Reverse(self.places).cmp(&Reverse(other.places)))
    }
}

impl PartialOrd for Merge {
    fn partial_cmp(&self, other: &Merge) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Merge {
    fn eq(&self, other: &Merge) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Merge {}

/// Merges the tokens of single characters. A token whose score is NaN or missing takes no part.
pub(super) fn merge(characters: &[u32], tokenizer: &Tokenizer, scores: &[f32]) -> Vec<u32> {
    let (model, end) = (tokenizer.get_model(), characters.len());
    let score = |id: u32| scores.get(id as usize).copied().filter(|score| !score.is_nan());
    let text = |id: u32| score(id).and_then(|_| model.id_to_token(id));
    let candidate = |tokens: &[Option<u32>], places: [usize; 2]| {
        let ids = [(*tokens.get(places[0])?)?, (*tokens.get(places[1])?)?];
        let merged = model.token_to_id(&(text(ids[0])? + &text(ids[1])?))?;
        // Adding zero makes one of the two zeros.
        Some(Merge { score: score(merged)? + 0.0, places, ids, merged })
    };
    let mut tokens: Vec<_> = characters.iter().copied().map(Some).collect();
    let (mut previous, mut next): (Vec<_>, Vec<_>) = (0..=end).map(|place| (place.wrapping_sub(1), place + 1)).unzip();
    let mut merges: BinaryHeap<_> = (1..end).filter_map(|place| candidate(&tokens, [place - 1, place])).collect();
    while let Some(Merge { places: [left, right], ids, merged, .. }) = merges.pop() {
        if [tokens[left], tokens[right]] == ids.map(Some) {
            (tokens[left], tokens[right], next[left]) = (Some(merged), None, next[right]);
            previous[next[left]] = left;
            merges.extend(
                [[previous[left], left], [left, next[left]]]
                    .into_iter()
                    .filter_map(|places| candidate(&tokens, places)),
            );
        }
    }
    tokens.into_iter().flatten().collect()
}
