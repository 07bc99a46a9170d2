// RUN: fxdsl compare %s --target tosa --inputs %s.npz
// endless: [('lower-elementwise-rank', 501), ('widen', 500), ('lower-broadcast-rank', 2)]
// fxdsl-ir 1
builtin.module {
  func.func @forward(%0: tensor<2x1x2x3x1x1x4xf32>, %1: tensor<3x2x3x4x2x4xf32>) -> tensor<2x3x2x3x4x2x4xi1> {
    %2 = nn.greater %0, %1 : tensor<2x3x2x3x4x2x4xi1> loc("division":1:0)
    func.return %2 : tensor<2x3x2x3x4x2x4xi1>
  }
}
