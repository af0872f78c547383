schema_version: 1
name: weights
version: 0.2.0
description: Declares the operations that every weight format implements.
family: quantization
operations:
  quantize:
    description: Encodes a dense matrix as canonical bytes. NaN and infinity are faults.
    dims: {E: free, N: free, K: free}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f32, f16, bf16], default: f32}
      search:
        description: Looks for the least error, even where the format has standard bytes. Importance implies it.
        type: bool
        default: false
    tensors:
      dense:
        dtype: dtype
        forms: [{shape: [N, K], when: E == 1}, {shape: [E, N, K]}]
      importance:
        description: How much each column's error matters, such as its mean squared activation.
        dtype: f32
        shape: [K]
        optional: true
        fill: positive
    weights:
      w: {format: format, shape: [E, N, K], layout: canonical, access: out}

  put_codes:
    description: >-
      Writes codes that an encoder of your own chose into their blocks, and leaves the scales as they are. Only for
      formats in which each weight has a code.
    dims: {N: free, K: free}
    attributes:
      format: {type: format}
    tensors:
      codes: {dtype: u8, shape: [N, K], strides: dense, fill: index, limit: 2}
    weights:
      w: {format: format, shape: [N, K], layout: canonical, planes: false, access: inout}

  recode:
    description: >-
      Chooses the codes of C columns again, one after another, and leaves the scales as they are. Column i gets the value
      nearest to wanted[i] plus the sum, over the columns j before it, of (reference[j] - rounded[j]) * feedback[j, i].
      A lattice takes 8 at a time: the aligned 8 that hold the first one named. A format that decodes whole blocks stays as it is.
    dims: {N: free, K: free, C: free}
    attributes:
      format: {type: format}
    tensors:
      columns: {dtype: i32, shape: [C], fill: index, limit: K}
      wanted: {dtype: f32, shape: [N, C], strides: dense}
      reference: {dtype: f32, shape: [N, C], strides: dense}
      feedback: {dtype: f32, shape: [C, C], strides: dense}
      importance: {description: Weighs the errors of a lattice's 8., dtype: f32, shape: [C], fill: positive}
      rounded: {description: What the new codes decode to., dtype: f32, shape: [N, C], strides: dense, access: out, compare: bits}
    weights:
      w: {format: format, shape: [N, K], layout: canonical, access: inout}
    rules:
      - {check: C % 8 == 0, message: the columns must be a multiple of 8 in number}

  dequantize:
    description: Decodes weights. The f32 values are exact; narrower ones are those rounded once.
    dims: {E: free, N: free, K: free}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f32, f16, bf16], default: f32}
    weights:
      w: {format: format, shape: [E, N, K]}
    tensors:
      dense:
        dtype: dtype
        forms: [{shape: [N, K], when: E == 1}, {shape: [E, N, K]}]
        access: out
        compare: bits

  quantized_embedding:
    description: out = scale * table[ids] + add, rounded once. An id outside the table is padding, and reads as zeros.
    dims: {T: free, N: free, K: free}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, default: 1, at: run}
    weights:
      table: {format: format, shape: [N, K]}
    tensors:
      ids: {dtype: i32, shape: [T], fill: index, limit: N, if_bad: may_pass}
      add: {dtype: dtype, shape: [T, K], optional: true}
      out: {dtype: dtype, shape: [T, K], access: out, may_alias: [add], compare: bits}

  prepare:
    description: Rearranges R rows of canonical bytes, losslessly, into their place in the prepared weights.
    dims: {E: free, R: free, N: free, K: free}
    attributes:
      format: {type: format}
      row_begin: {type: int, default: 0, min: 0, at: run, description: The first prepared row to write.}
    weights:
      canonical: {format: format, shape: [E, R, K], layout: canonical, planes: false}
      prepared: {format: format, shape: [E, N, K], layout: prepared, planes: false, access: out}
    rules:
      - {check: row_begin + R <= N, message: the rows must lie within the prepared weights}
      - check: row_begin % 64 == 0 && (R % 64 == 0 || row_begin + R == N)
        message: a row range starts at a multiple of 64, and ends at one or at the last row

  unprepare:
    description: Recovers R rows of canonical bytes from prepared weights.
    dims: {E: free, R: free, N: free, K: free}
    attributes:
      format: {type: format}
      row_begin: {type: int, default: 0, min: 0, at: run, description: The first prepared row to read.}
    weights:
      prepared: {format: format, shape: [E, N, K], layout: prepared, planes: false}
      canonical: {format: format, shape: [E, R, K], layout: canonical, planes: false, access: out}
    rules:
      - {check: row_begin + R <= N, message: the rows must lie within the prepared weights}
      - {check: row_begin % format.block_rows == 0, message: a row range starts at a whole block}

  qgemm:
    description: y = activation(x[:, perm] * transpose(w) + bias) + residual. Prepared weights are the fast ones.
    aliases: [qgemv]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations:
        description: bf16 rounds x to that, which on a GPU is the quicker way to take f32. int8 rounds x and w, for the 8-bit tensor cores.
        type: choice
        values: [auto, bf16, int8]
        default: auto
      activation: {type: choice, values: [none, gelu_tanh, gelu_erf], default: none}
      variant:
        description: Forces one of the GPU's main loops.
        type: choice
        values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90]
        default: auto
      batch_invariant:
        description: Makes a row's bits independent of M and of the other rows, at some cost in speed.
        type: bool
        default: false
      launch_shape: {type: int, default: -1, min: -1, max: 1000000, description: "For tuning on a GPU: takes that one of the variant's launch shapes, and not the one that seems fastest."}
      norm: {type: choice, values: [none, rms], default: none, description: rms takes rms_norm of x + x_residual in place of x.}
      eps: {type: float, default: 1e-6, min: 0}
      norm_weight_offset: {type: float, default: 0}
      gate:
        description: Takes glu of x and x_up, in that mode, in place of x.
        type: choice
        values: [none, swiglu, geglu, geglu_erf, geglu_quick, reglu]
        default: none
    weights:
      w: {format: format, shape: [N, K]}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias: {dtype: bias_dtype, shape: [N], optional: true}
      perm:
        description: The column of x that goes with each column of w (GPTQ act-order).
        dtype: i32
        shape: [K]
        optional: true
        fill: permutation
      residual: {dtype: y_dtype, shape: [M, N], optional: true}
      norm_weight: {dtype: dtype, shape: [K], optional: true}
      x_residual: {dtype: dtype, shape: [M, K], optional: true}
      x_up: {dtype: dtype, shape: [M, K], optional: true}
      y: {dtype: y_dtype, shape: [M, N], access: out, may_alias: [residual], compare: rows}
      x_sum: {dtype: dtype, shape: [M, K], access: out, optional: true, compare: bits, description: x + x_residual.}
    rules:
      - {check: has(norm_weight) == (norm == 'rms'), message: norm_weight and norm=rms go together}
      - {check: has(norm_weight) || !(has(x_residual) || has(x_sum)), message: x_residual and x_sum need a norm}
      - {check: has(x_up) == (gate != 'none'), message: x_up and gate go together}
      - {check: norm == 'none' || gate == 'none', message: "x takes a norm or a gate, not both"}

  qgemm_glu:
    description: A gated linear unit of qgemm's unrounded sums. The gate's rows come first in w, then the up rows.
    dims: {M: bound, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
      norm: {type: choice, values: [none, rms], default: none}
      eps: {type: float, default: 1e-6, min: 0}
      norm_weight_offset: {type: float, default: 0}
    weights:
      w: {format: format, shape: [2 * I, K]}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias: {dtype: bias_dtype, shape: [2 * I], optional: true}
      perm: {dtype: i32, shape: [K], optional: true, fill: permutation}
      norm_weight: {dtype: dtype, shape: [K], optional: true}
      x_residual: {dtype: dtype, shape: [M, K], optional: true}
      y: {dtype: y_dtype, shape: [M, I], access: out, compare: rows}
      x_sum: {dtype: dtype, shape: [M, K], access: out, optional: true, compare: bits}
    rules:
      - {check: has(norm_weight) == (norm == 'rms'), message: norm_weight and norm=rms go together}
      - {check: has(norm_weight) || !(has(x_residual) || has(x_sum)), message: x_residual and x_sum need a norm}

  qgemm_gate_up:
    description: qgemm_glu with the gate and up as two matrices in one format.
    dims: {M: bound, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
      norm: {type: choice, values: [none, rms], default: none}
      eps: {type: float, default: 1e-6, min: 0}
      norm_weight_offset: {type: float, default: 0}
    weights:
      w_gate: {format: format, shape: [I, K]}
      w_up: {format: format, shape: [I, K]}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias_gate: {dtype: bias_dtype, shape: [I], optional: true}
      bias_up: {dtype: bias_dtype, shape: [I], optional: true}
      perm: {dtype: i32, shape: [K], optional: true, fill: permutation}
      norm_weight: {dtype: dtype, shape: [K], optional: true}
      x_residual: {dtype: dtype, shape: [M, K], optional: true}
      y: {dtype: y_dtype, shape: [M, I], access: out, compare: rows}
      x_sum: {dtype: dtype, shape: [M, K], access: out, optional: true, compare: bits}
    rules:
      - {check: has(bias_gate) == has(bias_up), message: bias_gate and bias_up go together}
      - {check: has(norm_weight) == (norm == 'rms'), message: norm_weight and norm=rms go together}
      - {check: has(norm_weight) || !(has(x_residual) || has(x_sum)), message: x_residual and x_sum need a norm}

  qgemm_multi:
    description: qgemm of one x by two or three matrices, such as Q, K and V. Those in the first one's format share a launch.
    dims: {M: bound, K: fixed, N0: fixed, N1: fixed, N2: fixed}
    attributes:
      format: {type: format}
      format1: {type: format}
      format2: {type: format, optional: true, description: Plan with this and N2 when there is a third matrix.}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      norm: {type: choice, values: [none, rms], default: none}
      eps: {type: float, default: 1e-6, min: 0}
      norm_weight_offset: {type: float, default: 0}
    weights:
      w0: {format: format, shape: [N0, K]}
      w1: {format: format1, shape: [N1, K]}
      w2: {format: format2, shape: [N2, K], optional: true}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias0: {dtype: bias_dtype, shape: [N0], optional: true}
      bias1: {dtype: bias_dtype, shape: [N1], optional: true}
      bias2: {dtype: bias_dtype, shape: [N2], optional: true}
      norm_weight: {dtype: dtype, shape: [K], optional: true}
      x_residual: {dtype: dtype, shape: [M, K], optional: true}
      y0: {dtype: y_dtype, shape: [M, N0], access: out, compare: rows}
      y1: {dtype: y_dtype, shape: [M, N1], access: out, compare: rows}
      y2: {dtype: y_dtype, shape: [M, N2], access: out, compare: rows, optional: true}
      x_sum: {dtype: dtype, shape: [M, K], access: out, optional: true, compare: bits}
    rules:
      - {check: has(w2) == has(y2), message: w2 and y2 go together}
      - {check: has(norm_weight) == (norm == 'rms'), message: norm_weight and norm=rms go together}
      - {check: has(norm_weight) || !(has(x_residual) || has(x_sum)), message: x_residual and x_sum need a norm}

  qgemm_select:
    description: >-
      The top_k best scores of each row, best first, without storing the logits x * transpose(w) + bias. A score is
      logit / temperature, plus Gumbel noise if asked, which makes the best one a draw from the softmax. Ties go to the
      lower index, and a place with no finite score gets index -1.
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      top_k: {type: int, default: 1, min: 1, max: 1024}
      gumbel: {type: bool, default: false}
      temperature:
        description: At 0 the score is the logit, with no noise.
        type: float
        default: 1
        min: 0
        at: run
        tensor: {dtype: f32, shape: [M]}
      seed: {type: int, default: 0, min: 0, max: 4294967295, at: run, tensor: {dtype: u32, shape: [M]}}
    weights:
      w: {format: format, shape: [N, K]}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias: {dtype: dtype, shape: [N], optional: true, if_bad: may_pass}
      perm: {dtype: i32, shape: [K], optional: true, fill: permutation}
      offset:
        description: Each row's random counter. By default the row's number, or 0 when there is a seed for each row.
        dtype: u32
        shape: [M]
        optional: true
        fill: bytes
      index: {dtype: i32, shape: [M, top_k], access: out, strides: dense, compare: bits}
      score: {dtype: f32, shape: [M, top_k], access: out, strides: dense, compare: rows, optional: true}
    rules:
      - {check: top_k <= N, message: top_k cannot exceed the number of rows of w}

  moe_grouped_qgemm:
    description: qgemm with each block of rows multiplied by its own expert.
    family: moe
    dims: {C: bound, E: free, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
    weights:
      w: {format: format, shape: [E, N, K]}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      block_expert:
        description: The expert of each block. Where it is negative, the block of y is left as it is.
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        if_bad: skips
      bias: {dtype: bias_dtype, shape: [E, N], optional: true}
      y: {dtype: y_dtype, shape: [C, N], access: out, compare: rows}

  moe_grouped_qswiglu:
    description: qgemm_glu with each block of rows multiplied by its own expert.
    family: moe
    dims: {C: bound, E: free, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    weights:
      w: {format: format, shape: [E, 2 * I, K]}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      block_expert:
        description: The expert of each block. Where it is negative, the block of y is left as it is.
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        if_bad: skips
      bias: {dtype: bias_dtype, shape: [E, 2 * I], optional: true}
      y: {dtype: y_dtype, shape: [C, I], access: out, compare: rows}

  moe_grouped_qgate_up:
    description: moe_grouped_qswiglu with the gate and up as two matrices in one format.
    family: moe
    dims: {C: bound, E: free, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90, tile_sm80, tile_sm90], default: auto}
      batch_invariant: {type: bool, default: false}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    weights:
      w_gate: {format: format, shape: [E, I, K]}
      w_up: {format: format, shape: [E, I, K]}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      block_expert:
        description: The expert of each block. Where it is negative, the block of y is left as it is.
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        if_bad: skips
      bias_gate: {dtype: bias_dtype, shape: [E, I], optional: true}
      bias_up: {dtype: bias_dtype, shape: [E, I], optional: true}
      y: {dtype: y_dtype, shape: [C, I], access: out, compare: rows}
    rules:
      - {check: has(bias_gate) == has(bias_up), message: bias_gate and bias_up go together}

  moe_choices_qglu:
    description: >-
      A gated linear unit of each token with each expert that it chose, in one launch and with no sorting. It reads an
      expert once for each choice, so it suits few tokens.
    family: moe
    dims: {T: bound, k: fixed, E: free, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      merged: {type: bool, default: false, description: "w_up has the gate's rows too, before its own."}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90], default: auto}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    weights:
      w_up: {format: format, shape: [E, (1 + merged) * I, K]}
      w_gate: {format: format, shape: [E, I, K], optional: true}
    tensors:
      x: {dtype: dtype, shape: [T, K]}
      ids:
        description: Where one is negative, its row of y is left as it is.
        dtype: i32
        shape: [T, k]
        fill: index
        limit: E
        if_bad: skips
      bias_gate: {dtype: bias_dtype, shape: [E, I], optional: true}
      bias_up: {dtype: bias_dtype, shape: [E, (1 + merged) * I], optional: true}
      y: {dtype: y_dtype, shape: [T * k, I], access: out, compare: rows}
    rules:
      - {check: k >= 1, message: a token chooses at least one expert}
      - {check: has(w_gate) != merged, message: give either w_gate or merged}
      - {check: has(bias_gate) == (has(bias_up) && !merged), message: bias_gate goes with w_gate and bias_up}

  moe_choices_qgemm:
    description: >-
      Multiplies the row of each of a token's choices by its expert, and adds the weighted results, in one launch.
    family: moe
    dims: {T: bound, k: fixed, E: free, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      follows_qglu:
        description: A promise that the run before on the stream is moe_choices_qglu, so that ids and weights can be read while that runs.
        type: bool
        default: false
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      bias_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      activations: {type: choice, values: [auto, bf16], default: auto}
      variant: {type: choice, values: [auto, stream_sm80, stream_sm90], default: auto}
    weights:
      w: {format: format, shape: [E, N, K]}
    tensors:
      xs: {dtype: dtype, shape: [T * k, K]}
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E, description: A negative one adds nothing.}
      weights: {dtype: f32, shape: [T, k], fill: positive, if_bad: spreads}
      bias: {dtype: bias_dtype, shape: [E, N], optional: true}
      expert_scale: {dtype: f32, shape: [E], optional: true, if_bad: may_pass, description: Multiplies an expert's result.}
      y: {dtype: y_dtype, shape: [T, N], access: out, compare: rows}
    rules:
      - {check: k >= 1, message: a token chooses at least one expert}
