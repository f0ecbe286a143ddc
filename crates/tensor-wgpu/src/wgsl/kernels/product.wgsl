// The operands and the results of a matrix product, and the kernel for thin ones. `tiles.wgsl` has the other kernel.
//
// A place is an offset in the left operand, the right one (of the batch alone), the output and the bias. A spot is an
// offset in the right operand, then a depth, a height and a width: with `PATCHES` that operand is the patches of a
// convolution, which are gathered as they are read.

fn column_spot(batch: vec4u, column: u32) -> vec4u {
    return locate(args.column_spots, column) + vec4u(batch.y, args.origin.yzw);
}

fn left_depth(k: u32) -> u32 {
    if PATCHES {
        return locate(args.left_depths, k).x;
    }
    return k * args.depth_strides.x;
}

fn depth_spot(k: u32) -> vec4u {
    if PATCHES {
        return locate(args.depth_spots, k);
    }
    return vec4u(k * args.depth_strides.y, vec3u());
}

fn right_at(spot: vec4u) -> Value {
    if !PATCHES {
        return load_right(spot.x);
    }
    // A coordinate before the first has wrapped round, so one comparison finds the padding on both sides.
    var at = spot.yzw;
    var exists = all(at < args.extent.yzw * args.spacing.yzw);
    if SPARSE {
        at /= args.spacing.yzw;
        exists &= all(at * args.spacing.yzw == spot.yzw);
    }
    if exists {
        return load_right(spot.x + dot(at, args.spot_strides.yzw));
    }
    return Value();
}

fn finish(place: vec4u, total: Value) {
    var result = op_add(op_mul(from_words(args.alpha), total), load_bias(place.w));
    if is_nonzero(from_words(args.beta)) {
        result = multiply_add(from_words(args.beta), load_output(place.z), result);
    }
    store_output(place.z, result);
}

// The place of one of the results, which are numbered `[batch, row, column]`.
fn result_place(result: u32) -> vec4u {
    let row = result / args.n;
    return locate(args.batches, row / args.m) + locate(args.rows, row % args.m) + locate(args.columns, result % args.n);
}

// A long sum is split into spans, to keep the device busy and the error small.
fn emit(span: u32, result: u32, place: vec4u, total: Value) {
    if HAS_PARTIALS {
        store_partials(span * args.results + result, total);
    } else {
        finish(place, total);
    }
}

fn add_spans(result: u32) {
    var total = Value();
    for (var span = lane; span < args.spans; span += TEAM) {
        total = op_add(total, load_partials(span * args.results + result));
    }
    total = team_sum(total);
    if lane == 0u {
        finish(result_place(result), total);
    }
}

fn add_term(place: vec4u, spot: vec4u, k: u32, total: Value) -> Value {
    return multiply_add(load_left(place.x + left_depth(k)), right_at(spot + depth_spot(k)), total);
}

// One dot product for each team: a matrix times a vector, and products of integers.
fn multiply_lines(task: u32) {
    let result = task % args.results;
    let span = task / args.results;
    let place = result_place(result);
    let spot = column_spot(place, result % args.n);
    let end = min((span + 1u) * args.span, args.k);
    var k = span * args.span + lane;
    var total = Value();
    // This kernel waits on memory, so it keeps the loads of four terms in flight.
    for (; !PATCHES && k + 3u * TEAM < end; k += 4u * TEAM) {
        let near = add_term(place, spot, k + TEAM, add_term(place, spot, k, Value()));
        let far = add_term(place, spot, k + 3u * TEAM, add_term(place, spot, k + 2u * TEAM, Value()));
        total = op_add(total, op_add(near, far));
    }
    for (; k < end; k += TEAM) {
        total = add_term(place, spot, k, total);
    }
    total = team_sum(total);
    if lane == 0u {
        emit(span, result, place, total);
    }
}
