// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 2 of 4 elements differ, by up to 1 (-4 became -5 at [0]); signal to noise 26.2 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4xbf16>) -> tensor<4xi64> {
    %1 = nn.cast %0 {dtype = i64} : tensor<4xi64> loc("cast":6:0)
    func.return %1 : tensor<4xi64>
  }
}
