// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 64 of 90 elements differ, by up to 1 (1 became 5.96046e-08 at [0, 2]); signal to noise 3.0 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<1x16xf16>) -> tensor<5x18xf16> {
    %1 = nn.pad %0 {before = [2, 2], after = [2, 0], value = 1.0} : tensor<5x18xf16> loc("pad":1:0)
    func.return %1 : tensor<5x18xf16>
  }
}
