// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 1 of 1 elements differ, by up to 0.5 (0 became 0.5 at []); signal to noise -inf dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<f32>) -> tensor<f32> {
    %1 = nn.cast %0 {dtype = i64} : tensor<i64> loc("cast":2:0)
    %2 = nn.cast %1 {dtype = f32} : tensor<f32> loc("cast":2:0)
    func.return %2 : tensor<f32>
  }
}
