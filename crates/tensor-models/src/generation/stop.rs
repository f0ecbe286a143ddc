//! Finds stop strings in a text that comes in parts.

/// Holds back the end of a text for as long as it may be the start of a stop string.
#[derive(Debug, Default)]
pub(super) struct StopFinder {
    held: String,
}

impl StopFinder {
    /// Adds `text`. Returns what can be shown now, and whether a stop string follows that.
    pub fn push(&mut self, text: &str, stops: &[String]) -> (String, bool) {
        self.held.push_str(text);
        if let Some(start) = stops.iter().filter_map(|stop| self.held.find(stop)).min() {
            self.held.truncate(start);
            return (self.flush(), true);
        }
        let may_stop = |&start: &usize| stops.iter().any(|stop| stop.starts_with(&self.held[start..]));
        let start = self.held.char_indices().map(|(start, _)| start).find(may_stop).unwrap_or(self.held.len());
        (self.held.drain(..start).collect(), false)
    }

    pub fn flush(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
