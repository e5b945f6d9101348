#include "server/tables/optimizer.h"

#include <algorithm>
#include <cmath>

#include "proto/status.h"

namespace embedserve::server {
namespace {

absl::Status CompleteAdagrad(v1::Optimizer::Adagrad& adagrad) {
  if (!adagrad.has_eps()) adagrad.set_eps(1e-10);
  RETURN_IF_ERROR(CheckNotNegative("eps", adagrad.eps()));
  RETURN_IF_ERROR(CheckNotNegative("lr_decay", adagrad.lr_decay()));
  return CheckNotNegative("initial_accumulator_value", adagrad.initial_accumulator_value());
}

absl::Status CheckBeta(absl::string_view field, double beta) {
  if (beta >= 0 && beta < 1) return absl::OkStatus();
  return Invalid(field, " is ", beta, ", but must be at least 0 and below 1");
}

absl::Status CompleteAdam(v1::Optimizer::Adam& adam) {
  if (!adam.has_beta1()) adam.set_beta1(0.9);
  if (!adam.has_beta2()) adam.set_beta2(0.999);
  if (!adam.has_eps()) adam.set_eps(1e-8);
  RETURN_IF_ERROR(CheckBeta("beta1", adam.beta1()));
  RETURN_IF_ERROR(CheckBeta("beta2", adam.beta2()));
  return CheckNotNegative("eps", adam.eps());
}

const v1::Optimizer::Adagrad& EitherAdagrad(const v1::Optimizer& optimizer) {
  return optimizer.has_adagrad() ? optimizer.adagrad() : optimizer.rowwise_adagrad();
}

// By squaring, since std::pow may round differently on another machine.
double Power(double base, int64_t exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) power *= base;
    base *= base;
  }
  return power;
}

float ToFloat(double value) { return static_cast<float>(std::min<double>(value, FLT_MAX)); }

}  // namespace

absl::Status CheckNotNegative(absl::string_view field, double value) {
  if (value >= 0 && value <= FLT_MAX) return absl::OkStatus();
  return Invalid(field, " is ", value, ", but must be finite and not negative");
}

absl::Status CompleteOptimizer(v1::Optimizer& optimizer) {
  if (!optimizer.has_learning_rate()) {
    optimizer.set_learning_rate(optimizer.has_sgd() || optimizer.has_adam() ? 0.001 : 0.01);
  }
  RETURN_IF_ERROR(CheckNotNegative("learning_rate", optimizer.learning_rate()));
  RETURN_IF_ERROR(CheckNotNegative("weight_decay", optimizer.weight_decay()));
  switch (optimizer.kind_case()) {
    case v1::Optimizer::kSgd:
      return absl::OkStatus();
    case v1::Optimizer::kAdagrad:
      return Prefixed(CompleteAdagrad(*optimizer.mutable_adagrad()), "adagrad.");
    case v1::Optimizer::kRowwiseAdagrad:
      return Prefixed(CompleteAdagrad(*optimizer.mutable_rowwise_adagrad()), "rowwise_adagrad.");
    case v1::Optimizer::kAdam:
      return Prefixed(CompleteAdam(*optimizer.mutable_adam()), "adam.");
    default:
      return Invalid("kind is missing: give sgd, adagrad, rowwise_adagrad or adam");
  }
}

kernels::Optimizer OptimizerAt(const v1::Optimizer& optimizer, int64_t step,
                               std::optional<double> learning_rate) {
  const double rate = learning_rate.value_or(optimizer.learning_rate());
  if (optimizer.has_adam()) {
    const v1::Optimizer::Adam& adam = optimizer.adam();
    const double correction =
        std::sqrt(1 - Power(adam.beta2(), step)) / (1 - Power(adam.beta1(), step));
    return kernels::Adam{ToFloat(rate * correction), ToFloat(adam.eps()), ToFloat(1 - adam.beta1()),
                         ToFloat(1 - adam.beta2())};
  }
  if (optimizer.has_adagrad() || optimizer.has_rowwise_adagrad()) {
    const v1::Optimizer::Adagrad& adagrad = EitherAdagrad(optimizer);
    const float decayed = ToFloat(rate / (1 + static_cast<double>(step - 1) * adagrad.lr_decay()));
    if (optimizer.has_adagrad()) return kernels::Adagrad{decayed, ToFloat(adagrad.eps())};
    return kernels::RowwiseAdagrad{decayed, ToFloat(adagrad.eps())};
  }
  return kernels::Sgd{ToFloat(rate)};
}

float InitialState(const v1::Optimizer& optimizer) {
  return ToFloat(EitherAdagrad(optimizer).initial_accumulator_value());
}

}  // namespace embedserve::server
