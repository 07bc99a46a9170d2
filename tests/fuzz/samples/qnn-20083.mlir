// RUN: fxdsl compare %s --target qnn --inputs %s.npz
// qnn: output 0: 221 of 384 elements differ, by up to 144 (16 became -128 at [1, 0, 0, 2, 1]); signal to noise -24.4 dB
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<4x4x2x4x3xi8>, %1: tensor<4xi64>) -> tensor<4x4x2x4x3xi8> {
    %2 = nn.gather %0, %1 {axis = 3} : tensor<4x4x2x4x3xi8> loc("part":1:0)
    func.return %2 : tensor<4x4x2x4x3xi8>
  }
}
