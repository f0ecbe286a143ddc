// Gather and scatter.

const OUT_OF_RANGE = ALL_BITS;

fn checked_index(at: u32) -> u32 {
    let value = integer_index(at);
    if wide_less(value, vec2u(args.size, 0u)) {
        return value.x;
    }
    let nearest = select(args.size - 1u, 0u, SIGNED_INDEX & (value.y >= TOP_BIT));
    return select(OUT_OF_RANGE, nearest, args.clips != 0u);
}

fn gather(task: u32) {
    let place = locate(args.elements, task);
    let found = checked_index(place.y);
    if found == OUT_OF_RANGE {
        flag_fault();
        set_raw_output(task, vec2u());
    } else {
        set_raw_output(task, raw_source(place.x + found * args.stride));
    }
}

// One element of the source. Places and `args.strides` are in the source, the index, the output and `order`.
struct Entry { place: vec4u, slot: u32 }

// `order` sorts each line by its indices, so those bound for one slot are neighbours. One thread then settles each
// slot, with no atomics, and the result is the same on every run.
fn entry_of(line: vec4u, rank: u32) -> Entry {
    let position = raw_order(line.w + rank).x;
    let place = line + position * args.strides;
    return Entry(place, checked_index(place.y));
}

fn scatter(task: u32) {
    let rank = task / args.inner % args.count;
    let line = locate(args.lines, task / args.inner / args.count * args.inner + task % args.inner);
    let own = entry_of(line, rank);
    if own.slot == OUT_OF_RANGE {
        flag_fault();
        return;
    }
    let at = line.z + own.slot * args.strides.z;
    if ADDS {
        if rank == 0u || entry_of(line, rank - 1u).slot != own.slot {
            store_output(at, op_add(load_output(at), sum_for_slot(line, rank, own)));
        }
    } else if rank + 1u == args.count || entry_of(line, rank + 1u).slot != own.slot {
        set_raw_output(at, raw_source(own.place.x));
    }
}

fn sum_for_slot(line: vec4u, first_rank: u32, first: Entry) -> Value {
    var total = load_source(first.place.x);
    for (var rank = first_rank + 1u; rank < args.count; rank++) {
        let next = entry_of(line, rank);
        if next.slot != first.slot {
            break;
        }
        total = op_add(total, load_source(next.place.x));
    }
    return total;
}
