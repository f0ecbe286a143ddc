//! Finds stop strings in a text that comes in parts.

/// Holds back the end of a text for as long as it may be the start of a stop string.
#[derive(Debug, Default)]
pub(super) struct StopFinder {
    held: String,
    /// For each byte that is held. A special token's spelling is matched, but never shown.
    is_shown: Vec<bool>,
}

impl StopFinder {
    pub fn push(&mut self, text: &str) {
        self.hold(text, true);
    }

    pub fn push_special(&mut self, spelling: &str) {
        self.hold(spelling, false);
    }

    fn hold(&mut self, text: &str, is_shown: bool) {
        self.held.push_str(text);
        self.is_shown.resize(self.held.len(), is_shown);
    }

    /// What can be shown now, and whether a stop string follows that. At the end of the text, nothing is held back.
    pub fn release(&mut self, stops: &[String], is_end: bool) -> (String, bool) {
        let stop = stops.iter().filter_map(|stop| self.held.find(stop)).min();
        let may_stop = |&start: &usize| !is_end && stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let undecided = || self.held.char_indices().map(|(start, _)| start).find(may_stop);
        let end = stop.or_else(undecided).unwrap_or(self.held.len());
        let shown = self.held[..end].char_indices().filter(|&(start, _)| self.is_shown[start]);
        let shown = shown.map(|(_, character)| character).collect();
        self.held.drain(..end);
        self.is_shown.drain(..end);
        (shown, stop.is_some())
    }
}
