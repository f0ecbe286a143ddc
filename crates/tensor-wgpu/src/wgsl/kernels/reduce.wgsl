// Reductions and running totals.

// Folds one span of the terms of one result. `origins_of` and `term` are generated from the program.
fn reduce(task: u32) {
    let result = task % args.results;
    let start = task / args.results * args.span;
    let end = start + min(args.span, args.length - start);
    let origins = origins_of(result);
    var best = Candidate(neutral(OPERATION), ALL_BITS);
    for (var i = start + lane; i < end; i += TEAM) {
        best = merge(OPERATION, best, Candidate(term(origins, i), i));
    }
    if OPERATION == SUM {
        best.value = team_sum(best.value);
    } else if OPERATION == MAX {
        best.value = team_max(best.value);
    } else {
        best = team_fold(OPERATION, best);
    }
    if lane == 0u {
        store_values(task, best.value);
        // After an earlier pass the terms are the winners of its spans.
        if HAS_EARLIER_POSITIONS {
            best.position = raw_earlier_positions(best.position * args.results + result).x;
        }
        set_raw_positions(task, vec2u(best.position, 0u));
    }
}

// A lane's share of a scan: `count` consecutive terms, in the team's chunk of the line.
struct Stretch { first: u32, count: u32, chunk: u32 }

// Tasks are numbered like the chunks' totals: `[outer, chunks, inner]`.
fn stretch_of(task: u32) -> Stretch {
    let chunk = task / args.inner % args.chunks;
    let start = min((chunk * TEAM + lane) * args.share, args.length);
    let first = (task / args.inner / args.chunks * args.length + start) * args.inner + task % args.inner;
    return Stretch(first, min(args.share, args.length - start), chunk);
}

fn total_of(stretch: Stretch) -> Value {
    var total = neutral(OPERATION);
    for (var i = 0u; i < stretch.count; i++) {
        total = combine(OPERATION, total, load_input(stretch.first + i * args.inner));
    }
    return total;
}

fn total_chunks(task: u32) {
    let total = team_fold(OPERATION, Candidate(total_of(stretch_of(task)), 0u)).value;
    if lane == 0u {
        store_output(task, total);
    }
}

// `carries` holds the running totals of the chunks.
fn scan_chunks(task: u32) {
    let stretch = stretch_of(task);
    var running = team_prefix(OPERATION, total_of(stretch));
    if stretch.chunk > 0u {
        running = combine(OPERATION, load_carries(task - args.inner), running);
    }
    for (var i = 0u; i < stretch.count; i++) {
        let at = stretch.first + i * args.inner;
        running = combine(OPERATION, running, load_input(at));
        store_output(at, running);
    }
}
