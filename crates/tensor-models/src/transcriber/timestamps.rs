//! Whisper's timestamp tokens, which tell where in a long recording the next window starts.
//!
//! Each phrase lies between two of them. A window whose last phrase is cut off ends with two in a row: the end of the
//! last whole phrase, and the start of the one that is left for the next window.

#[derive(Clone, Copy, Debug)]
pub(super) struct Timestamps {
    /// The token for the start of the window. Each later one stands for the encoder's next position, and the one before
    /// asks for no timestamps.
    pub first: u32,
    /// The end of the text. All ordinary tokens come before it.
    pub end_token: u32,
    /// The latest position at which the first phrase may start.
    pub latest_start: Option<u32>,
}

impl Timestamps {
    pub fn is_one(&self, token: u32) -> bool {
        token >= self.first
    }

    /// Rules out what cannot follow `generated`.
    pub fn constrain(&self, generated: &[u32], logits: &mut [f32]) {
        let mut rule_out = |start: u32, end: u32| {
            logits.iter_mut().take(end as usize).skip(start as usize).for_each(|logit| *logit = f32::NEG_INFINITY);
        };
        rule_out(self.first - 1, self.first);
        let latest = generated.iter().copied().rfind(|&token| self.is_one(token)).unwrap_or(self.first);
        match *generated {
            [] => {
                rule_out(0, self.first);
                rule_out(self.latest_start.map_or(u32::MAX, |latest| latest.saturating_add(self.first + 1)), u32::MAX);
            }
            // A phrase has ended, so the next starts or the text ends.
            [.., before, last] if self.is_one(last) && !self.is_one(before) => {
                rule_out(0, self.end_token);
                rule_out(self.first, latest);
            }
            // A phrase has started, and needs a word.
            [.., last] if self.is_one(last) => rule_out(self.first, u32::MAX),
            _ => rule_out(self.first, latest + 1),
        }

        // Neighbouring timestamps share the probability that the phrase ends here.
        let (words, times) = logits.split_at_mut(logits.len().min(self.first as usize));
        let best_word = words.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        if times.iter().map(|logit| (logit - best_word).exp()).sum::<f32>() > 1.0 {
            words.fill(f32::NEG_INFINITY);
        }
    }

    /// The tokens of a window's whole phrases. If another was cut off, also the position at which they end.
    pub fn whole_phrases<'a>(&self, tokens: &'a [u32]) -> (&'a [u32], Option<usize>) {
        let ends_cleanly = matches!(*tokens, [.., before, last] if !self.is_one(before) && self.is_one(last));
        match tokens.windows(2).rposition(|pair| self.is_one(pair[0]) && self.is_one(pair[1])) {
            Some(end) if !ends_cleanly => (&tokens[..=end], Some((tokens[end] - self.first) as usize)),
            _ => (tokens, None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Words are 0 and 1, the end is 2, and timestamps are 4 to 8.
    const TIMESTAMPS: Timestamps = Timestamps { first: 4, end_token: 2, latest_start: Some(1) };

    fn allowed(generated: &[u32], time_logit: f32) -> Vec<u32> {
        let mut logits = [[0.0; 4].as_slice(), &[time_logit; 5]].concat();
        TIMESTAMPS.constrain(generated, &mut logits);
        (0..).zip(logits).filter(|(_, logit)| logit.is_finite()).map(|(token, _)| token).collect()
    }

    #[test]
    fn timestamps_come_in_pairs_and_never_go_back() {
        assert_eq!(allowed(&[], -9.0), [4, 5]);
        assert_eq!(allowed(&[5], -9.0), [0, 1, 2]);
        assert_eq!(allowed(&[5, 0], -9.0), [0, 1, 2, 6, 7, 8]);
        assert_eq!(allowed(&[5, 0, 7], -9.0), [2, 7, 8]);
        assert_eq!(allowed(&[5, 0, 7, 7], -9.0), [0, 1, 2]);
    }

    #[test]
    fn a_phrase_ends_when_the_timestamps_together_beat_the_best_word() {
        assert_eq!(allowed(&[5, 0], -1.0), [6, 7, 8]);
        assert_eq!(allowed(&[5, 0], -1.2), [0, 1, 2, 6, 7, 8]);
    }

    #[test]
    fn a_phrase_that_is_cut_off_is_left_for_the_next_window() {
        assert_eq!(TIMESTAMPS.whole_phrases(&[4, 0, 6, 7, 1]), (&[4, 0, 6][..], Some(2)));
        assert_eq!(TIMESTAMPS.whole_phrases(&[4, 0, 6, 7]), (&[4, 0, 6][..], Some(2)));
        assert_eq!(TIMESTAMPS.whole_phrases(&[4, 0, 6, 6, 1, 8]), (&[4, 0, 6, 6, 1, 8][..], None));
        assert_eq!(TIMESTAMPS.whole_phrases(&[4, 0, 1]), (&[4, 0, 1][..], None));
    }
}
