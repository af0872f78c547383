// Matches tensors and weights with their declared forms, reading dimensions and dtypes from them.
#pragma once

#include "arguments.hpp"

namespace qc::core {

// Throws when an argument fits none of its forms. Returns the slots whose shapes could not be checked,
// because they use names that are still unknown. `planned` is only for messages.
Mask bind_shapes(const Operation& operation, const Arguments& arguments, Bindings& bindings, Mask planned);

// Sets the dtype, rank and shape from the first form that these bindings allow and fully determine.
// Returns false when there is none. Throws when the shape is too large to exist.
bool evaluate_shape(const Operation& operation, size_t slot, const Bindings& bindings, qc_tensor& tensor);

bool is_ruled_out(const registry::Form& form, const Bindings& bindings);

// The values that a form's dtype and shape need.
Mask values_needed(const registry::Form& form);

}  // namespace qc::core
