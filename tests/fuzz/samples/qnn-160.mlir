// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 170 of 384 elements differ, by up to 1 (17 became 18 at [0, 0, 0, 0]); signal to noise 32.3 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x2x8x6xf32>) -> tensor<4x2x8x6xi64> {
    %1 = nn.cast %0 {dtype = i64} : tensor<4x2x8x6xi64> loc("cast":2:0)
    func.return %1 : tensor<4x2x8x6xi64>
  }
}
