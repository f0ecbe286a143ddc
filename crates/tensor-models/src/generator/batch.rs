//! Many texts at once, which start and end when they like.

use std::collections::VecDeque;

use tensor_core::{Error, Result, Tensor, no_grad};

use super::prefix::CHUNK;
use super::{Generator, Prefix, Prompt};
use crate::error::ensure;
use crate::generation::Continuation;
use crate::{DecoderCache, GenerationOptions, Piece};

/// The products gain little from more rows.
const DEFAULT_MAX_ROWS: usize = 32;
/// Each row of the cache is as long as the longest. A request waits if it would bring the padding above both the tokens
/// and this many positions, which cost a small model some hundred MiB.
const FREE_PADDING: usize = 8192;

/// Names a request of one [`Batch`]. Later requests have greater ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestId(u64);

/// Requests that share each pass over the weights. They join and leave between steps, and each has its own options,
/// random numbers and text, as if it were alone. To serve several threads, let one own the batch, and send it their
/// requests over a channel.
///
/// ```no_run
/// # use tensor_models::{GenerationOptions, Generator};
/// # let generator = Generator::load("openai-community/gpt2", &tensor_cpu::device())?;
/// let (mut batch, options) = (generator.batch(), GenerationOptions::new().with_max_tokens(20));
/// batch.add("Once upon a time", &options)?;
/// batch.add("The capital of France", &options)?;
/// while !batch.is_empty() {
///     for (request, piece) in batch.step() {
///         println!("{request:?}: {}", piece?);
///     }
/// }
/// # Ok::<(), tensor_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Batch<'a> {
    generator: &'a Generator,
    max_rows: usize,
    next_id: u64,
    /// Those whose prompts are still to be read, each into a cache of its own.
    waiting: VecDeque<(Request, Prefix)>,
    /// The request of each row of the cache, or `None` if it has left since the last step.
    rows: Vec<Option<Request>>,
    cache: DecoderCache,
}

#[derive(Debug)]
struct Request {
    id: RequestId,
    text: Continuation,
}

type Pieces = Vec<(RequestId, Result<Piece>)>;

impl<'a> Batch<'a> {
    pub(super) fn new(generator: &'a Generator) -> Batch<'a> {
        let (waiting, rows, cache) = Default::default();
        Batch { generator, max_rows: DEFAULT_MAX_ROWS, next_id: 0, waiting, rows, cache }
    }

    /// The most requests that run at once, 32 by default. The others wait their turn, as does one whose length is so
    /// unlike the running ones' that most of the cache would be padding.
    pub fn with_max_running(self, count: usize) -> Result<Batch<'a>> {
        ensure!(count > 0, InvalidArgument, "a batch must let at least one request run");
        Ok(Batch { max_rows: count, ..self })
    }

    /// Checks a request, and queues it for the next step.
    pub fn add(&mut self, prompt: impl Into<Prompt>, options: &GenerationOptions) -> Result<RequestId> {
        let (id, text) = (RequestId(self.next_id), self.generator.start(prompt.into(), options)?);
        self.next_id += 1;
        self.waiting.push_back((Request { id, text }, Prefix::default()));
        Ok(id)
    }

    /// Drops a request. Returns whether it was unfinished.
    pub fn cancel(&mut self, request: RequestId) -> bool {
        let before = self.len();
        self.waiting.retain(|(waiting, _)| waiting.id != request);
        self.rows.iter_mut().for_each(|row| drop(row.take_if(|running| running.id == request)));
        self.len() < before
    }

    /// The number of unfinished requests.
    pub fn len(&self) -> usize {
        self.waiting.len() + self.rows.iter().flatten().count()
    }

    /// Whether all have finished.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Gives each running request its next piece, and reads some of the waiting prompts. A request leaves with its last
    /// piece, or with an error; the others go on. Only if the shared pass fails, as for lack of memory, do all that were
    /// running get its error.
    #[must_use]
    pub fn step(&mut self) -> Vec<(RequestId, Result<Piece>)> {
        let mut pieces = Vec::new();
        if let Err(error) = no_grad(|| self.decode(&mut pieces)) {
            pieces.extend(self.rows.drain(..).flatten().map(|request| (request.id, Err(copy(&error)))));
            self.cache = DecoderCache::new();
        }
        self.read_prompts(&mut pieces);
        pieces
    }

    fn decode(&mut self, pieces: &mut Pieces) -> Result<()> {
        let decoder = self.generator.decoder();
        for (index, row) in self.rows.iter_mut().enumerate().rev() {
            if let Some(request) =
                row.take_if(|request| !decoder.can_reuse(&self.cache, index, request.text.tokens().len()))
            {
                self.waiting.push_front((request, Prefix::default()));
            }
        }
        self.drop_empty_rows()?;
        let last: Vec<u32> =
            self.rows.iter().flatten().flat_map(|request| request.text.tokens().last()).copied().collect();
        if last.is_empty() {
            return Ok(());
        }
        let ids = Tensor::from_slice(&last, [last.len(), 1], &decoder.device())?;
        for (row, logits) in self.rows.iter_mut().zip(decoder.next_logits(&ids, &mut self.cache)?.unbind(0)?) {
            let Some(request) = row else { continue };
            let (id, piece) = (request.id, request.text.advance(&logits));
            if Piece::is_last(&piece) {
                *row = None;
            }
            pieces.push((id, piece));
        }
        Ok(())
    }

    fn drop_empty_rows(&mut self) -> Result<()> {
        let kept: Vec<usize> = (0..self.rows.len()).filter(|&row| self.rows[row].is_some()).collect();
        if kept.is_empty() {
            self.cache = DecoderCache::new();
        } else if kept.len() < self.rows.len() {
            self.cache.select_rows(&kept)?;
        }
        self.rows.retain(Option::is_some);
        Ok(())
    }

    /// Reads about a chunk's worth of prompts. One that is read to its end gets its first piece, and a row.
    fn read_prompts(&mut self, pieces: &mut Pieces) {
        let (mut tokens_read, mut lengths) = (0, self.cache.lengths().to_vec());
        let (mut arrivals, mut caches) = (Vec::new(), Vec::new());
        while tokens_read < CHUNK && lengths.len() < self.max_rows {
            let fits = |(request, _): &mut (Request, Prefix)| has_room(&lengths, request.text.tokens().len());
            let Some((mut request, mut prefix)) = self.waiting.pop_front_if(fits) else { break };
            let before = prefix.len();
            let logits = prefix.read_chunk(self.generator.decoder(), request.text.tokens());
            tokens_read += prefix.len() - before;
            let Some(logits) = logits.transpose() else {
                self.waiting.push_front((request, prefix));
                break;
            };
            let (id, piece) = (request.id, logits.and_then(|logits| request.text.advance(&logits)));
            if !Piece::is_last(&piece) {
                lengths.push(prefix.len());
                arrivals.push((pieces.len(), request));
                caches.push(prefix.into_cache());
            }
            pieces.push((id, piece));
        }
        // All at once, since a join copies the whole cache.
        match self.cache.join(&caches) {
            Ok(()) => self.rows.extend(arrivals.into_iter().map(|(_, request)| Some(request))),
            Err(error) => arrivals.into_iter().for_each(|(place, _)| pieces[place].1 = Err(copy(&error))),
        }
    }
}

/// Whether a row of `length` may join rows of these `lengths`.
fn has_room(lengths: &[usize], length: usize) -> bool {
    let tokens = lengths.iter().sum::<usize>() + length;
    let padding = (lengths.len() + 1) * lengths.iter().copied().fold(length, usize::max) - tokens;
    padding <= tokens.max(FREE_PADDING)
}

fn copy(error: &Error) -> Error {
    Error::new(error.kind(), error.to_string())
}
