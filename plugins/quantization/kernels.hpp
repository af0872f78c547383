// The plugin's kernels, and the arguments that those of the two devices read alike.
#pragma once

#include <kernels/qgemm/int8_arguments.hpp>

#include "act_quant_job.hpp"
#include "int8_product.hpp"

namespace qc::quantization {

void add_cpu_act_quant(Plugin& plugin);
void add_cuda_act_quant(Plugin& plugin);
void add_cpu_int8_gemm(Plugin& plugin);
void add_cuda_int8_gemm(Plugin& plugin);

class ActQuantKernel : public Kernel {
 public:
  void run(const Call& call) const final {
    const qc_tensor& x = *call.tensor(x_);
    if (x.shape[0] == 0 || x.shape[1] == 0) return;
    ActQuantJob job = planned_;
    job.tasks = x.shape[0] * job.tasks_per_row;
    job.x = x.data;
    job.x_stride = x.strides[0];
    job.codes = call.data<uint8_t>(codes_);
    job.codes_stride = call.tensor(codes_)->strides[0];
    job.is_static = call.tensor(static_scale_) != nullptr;
    job.scale = call.data<float>(job.is_static ? static_scale_ : scale_);
    job.zero = call.data<int32_t>(job.is_static ? static_zero_ : zero_);
    job.status = call.launch().status;
    quantize(call, job);
  }

 protected:
  explicit ActQuantKernel(const Planning& planning)
      : x_(planning.slot("x")),
        codes_(planning.slot("codes")),
        scale_(planning.slot("scale")),
        zero_(planning.slot("zero")),
        static_scale_(planning.slot("static_scale")),
        static_zero_(planning.slot("static_zero")) {
    const std::string granularity = planning.text("granularity");
    const int32_t cols = planning.extent("D");
    const int32_t group_size = planning.extent("group_size");
    planned_.rule = {planning.dtype("code_dtype"), planning.integer("asymmetric") != 0,
                     planning.integer("pow2_scale") != 0,
                     fabsf(static_cast<float>(planning.real("amax_floor")))};
    planned_.dtype = planning.dtype("dtype");
    planned_.one_scale = granularity == "tensor";
    planned_.task_length = granularity == "group" ? group_size : cols;
    planned_.tasks_per_row = granularity == "group" ? cols / group_size : 1;
  }

  // The job has at least one value.
  virtual void quantize(const Call& call, const ActQuantJob& job) const = 0;

  // Without pointers or the number of tasks.
  [[nodiscard]] const ActQuantJob& planned() const { return planned_; }

 private:
  ActQuantJob planned_{};
  Slot x_, codes_, scale_, zero_, static_scale_, static_zero_;
};

class Int8GemmKernel : public IntGemmKernel {
 protected:
  explicit Int8GemmKernel(const Planning& planning)
      : IntGemmKernel(planning),
        w_(planning.slot("w")),
        w_scale_(planning.slot("w_scale")),
        w_rowsum_(planning.slot("w_rowsum")) {}

  [[nodiscard]] Int8Product with_weights(const Call& call, const IntProduct& product) const {
    return {product, int8_rows(*call.tensor(w_)), call.data<const void>(w_scale_),
            call.tensor(w_scale_)->dtype, call.data<const int32_t>(w_rowsum_)};
  }

 private:
  Slot w_, w_scale_, w_rowsum_;
};

}  // namespace qc::quantization
