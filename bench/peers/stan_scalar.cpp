// The scalar problems in Stan Math, behind the driver's protocol: see internal/protocol.
#include <stan/math/rev.hpp>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <iostream>
#include <string>
#include <vector>

using stan::math::var;
using Vars = Eigen::Matrix<var, Eigen::Dynamic, 1>;
using Clock = std::chrono::steady_clock;

struct Problem {
  Eigen::VectorXd at;
  std::function<var(const Vars&)> f;
};

double noise(long long seed, long long i) {
  constexpr long long modulus = 1000003;
  return double((i * i * 7919 + i * 104729 + seed * 314159 + 271828) % modulus) / modulus;
}

Eigen::VectorXd centred_noise(int seed, int size) {
  return Eigen::VectorXd::NullaryExpr(size, [=](Eigen::Index i) { return noise(seed, i) - 0.5; });
}

var rosenbrock(const Vars& x) {
  var sum = 0;
  for (int i = 0; i + 1 < x.size(); i++) {
    sum += 100 * square(x[i + 1] - square(x[i])) + square(x[i] - 1);
  }
  return sum;
}

template <bool use_dot>
Problem logistic() {
  std::vector<Eigen::VectorXd> rows;
  for (int i = 0; i < 1000; i++) rows.push_back(centred_noise(i + 1, 20));
  return {centred_noise(0, 20), [rows](const Vars& w) {
            var loss = 0;
            for (size_t i = 0; i < rows.size(); i++) {
              var z;
              if constexpr (use_dot) {
                z = dot_product(w, rows[i]);
              } else {
                z = w[0] * rows[i][0];
                for (int j = 1; j < w.size(); j++) z += w[j] * rows[i][j];
              }
              loss += log1p_exp(i % 2 == 0 ? z : -z);
            }
            return loss;
          }};
}

var lotka_volterra(const Vars& p) {
  using State = std::array<var, 2>;
  constexpr double h = 0.01;
  auto slope = [&](const State& s) -> State {
    var meetings = s[0] * s[1];
    return {p[0] * s[0] - p[1] * meetings, p[3] * meetings - p[2] * s[1]};
  };
  auto along = [](const State& s, const State& k, double by) -> State {
    return {s[0] + k[0] * by, s[1] + k[1] * by};
  };
  State s{p[4], p[5]};
  for (int i = 0; i < 1000; i++) {
    State k1 = slope(s);
    State k2 = slope(along(s, k1, h / 2));
    State k3 = slope(along(s, k2, h / 2));
    State k4 = slope(along(s, k3, h));
    s = along(s, along({k1[0] + k4[0], k1[1] + k4[1]}, {k2[0] + k3[0], k2[1] + k3[1]}, 2), h / 6);
  }
  return s[0] + s[1];
}

var sine_chain(const Vars& start) {
  var x = start[0];
  for (int i = 0; i < 1000000; i++) x = sin(x) * 0.5 + x * 0.5;
  return x;
}

Problem build(const std::string& name) {
  if (name == "rosenbrock") return {centred_noise(0, 1000), rosenbrock};
  if (name == "logistic-loop") return logistic<false>();
  if (name == "logistic-dot") return logistic<true>();
  if (name == "lotka-volterra") return {Eigen::VectorXd{{1.5, 1, 3, 1, 2, 1}}, lotka_volterra};
  if (name == "sine-chain") return {Eigen::VectorXd::Ones(1), sine_chain};
  return {};
}

double micros_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

int main() {
  constexpr double min_sample_micros = 100;
  constexpr size_t min_samples = 3;
  std::string name, current;
  Problem problem;
  Eigen::VectorXd gradient;
  auto time_steps = [&](int steps) {
    auto start = Clock::now();
    double value;
    for (int i = 0; i < steps; i++) stan::math::gradient(problem.f, problem.at, value, gradient);
    return micros_since(start);
  };
  for (double seconds, micros = 0; std::cin >> seconds >> name;) {
    if (name != current) {
      current = name;
      problem = build(name);
      if (!problem.f) {
        std::cerr << "unknown problem " << name << '\n';
        return 1;
      }
      micros = time_steps(1);
    }
    if (seconds > 0) {
      std::vector<double> samples;
      auto start = Clock::now();
      for (int steps = 1; samples.size() < min_samples || micros_since(start) < seconds * 1e6;) {
        if (double took = time_steps(steps); took < min_sample_micros) {
          steps *= 2;
        } else {
          samples.push_back(took / steps);
        }
      }
      std::sort(samples.begin(), samples.end());
      micros = samples[samples.size() / 2];
    }
    double checksum = 0;
    for (int i = 0; i < gradient.size(); i++) checksum += gradient[i] * (1 + noise(0, i));
    std::printf("{\"params\":%d,\"value\":%.17g,\"micros\":%g}\n", int(gradient.size()), checksum, micros);
    std::fflush(stdout);
  }
}
