schema_version: 1
name: faulty
description: One right kernel and many wrong ones, to show that the harness tells them apart.
family: testing
library: libfaulty.so
abi: 1
operations:
  gather_twice:
    description: y[t] = 2 * table[index[t]]
    dims: {T: bound, D: fixed, V: fixed}
    tensors:
      table: {dtype: f32, shape: [V, D]}
      index: {dtype: i32, shape: [T], fill: index, limit: V}
      y: {dtype: f32, shape: [T, D], access: out}
  gather_or_zero:
    description: The same, but its reference gives a zero row for a bad index.
    dims: {T: bound, D: fixed, V: fixed}
    tensors:
      table: {dtype: f32, shape: [V, D]}
      index: {dtype: i32, shape: [T], fill: index, limit: V}
      y: {dtype: f32, shape: [T, D], access: out}
kernels:
  - {operation: gather_or_zero, devices: [cpu]}
  - {operation: gather_twice, devices: [cpu], name: right, priority: 1}
  - {operation: gather_twice, devices: [cpu], name: wrong_value}
  - {operation: gather_twice, devices: [cpu], name: unwritten}
  - {operation: gather_twice, devices: [cpu], name: overrun}
  - {operation: gather_twice, devices: [cpu], name: underrun}
  - {operation: gather_twice, devices: [cpu], name: overread}
  - {operation: gather_twice, devices: [cpu], name: changes_input}
  - {operation: gather_twice, devices: [cpu], name: ignores_strides}
  - {operation: gather_twice, devices: [cpu], name: assumes_alignment}
  - {operation: gather_twice, devices: [cpu], name: workspace_overrun}
  - {operation: gather_twice, devices: [cpu], name: trusts_workspace}
  - {operation: gather_twice, devices: [cpu], name: runs_to_bound}
  - {operation: gather_twice, devices: [cpu], name: remembers_inputs}
  - {operation: gather_twice, devices: [cpu], name: unrepeatable}
  - {operation: gather_twice, devices: [cpu], name: zeroes_bad_rows}
  - {operation: gather_twice, devices: [cpu], name: skips_bad_rows}
  - {operation: gather_twice, devices: [cpu], name: spoils_all_rows}
  - {operation: gather_twice, devices: [cpu], name: hides_faults}
  - {operation: gather_twice, devices: [cpu], name: swallows_nan}
  - {operation: gather_twice, devices: [cpu], name: refuses}
