// In the style of torch-mlir: 64-bit types, a resource, -1 for a size and a captured value.
module attributes {torch.debug_module_name = "Net"} {
  func.func @main(%arg0: tensor<1x2xi64>, %flag: tensor<i1>) -> tensor<1x3x2x1xf32> {
    %0 = "tosa.const"() <{values = dense_resource<torch_tensor_3_2_torch.float32> : tensor<1x3x2xf32>}> : () -> tensor<1x3x2xf32>
    %1 = tosa.cast %arg0 : (tensor<1x2xi64>) -> tensor<1x2xi32>
    %2 = tosa.gather %0, %1 : (tensor<1x3x2xf32>, tensor<1x2xi32>) -> tensor<1x2x2xf32>
    %3 = tosa.const_shape {values = dense<[1, -1, 2, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
    %4 = "tosa.cond_if"(%flag) ({
      %5 = tosa.reshape %2, %3 : (tensor<1x2x2xf32>, !tosa.shape<4>) -> tensor<1x2x2x1xf32>
      tosa.yield %5 : tensor<1x2x2x1xf32>
    }, {
      %wide = arith.constant dense<7.0> : tensor<1x2x2x1xf64>
      %5 = tosa.cast %wide : (tensor<1x2x2x1xf64>) -> tensor<1x2x2x1xf32>
      tosa.yield %5 : tensor<1x2x2x1xf32>
    }) : (tensor<i1>) -> tensor<1x2x2x1xf32>
    %scale = tosa.const_shape {values = dense<[4, 1, 1, 1]> : tensor<4xindex>} : () -> !tosa.shape<4>
    %offset = tosa.const_shape {values = dense<[2, 0]> : tensor<2xindex>} : () -> !tosa.shape<2>
    %border = tosa.const_shape {values = dense<0> : tensor<2xindex>} : () -> !tosa.shape<2>
    %6 = tosa.resize %4, %scale, %offset, %border {mode = BILINEAR} : (tensor<1x2x2x1xf32>, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> tensor<1x3x2x1xf32>
    return %6 : tensor<1x3x2x1xf32>
  }
}
{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_2_torch.float32: "0x04000000000000000000803F0000004000004040000080400000A040"
    }
  }
#-}
