//! What `torch_npu` needs and the vendor's public headers do not declare.

use super::*;
use crate::aclnn::kernels::{self, Outputs};
use crate::aclnn::operands;
use crate::runtime::options;

exports! {
    on ALL {
        aclDestroyTensor(tensor: Handle) => operands::destroy_tensor, Query;
        aclDestroyScalar(scalar: Handle) => operands::destroy_scalar, Query;
        aclDestroyIntArray(array: Handle) => operands::destroy_int_array, Query;
        aclDestroyTensorList(list: Handle) => operands::destroy_tensor_list, Query;

        aclSetCompileopt(option: Enum, value: Ptr<Char>) => options::set_for_compiler, Query;
        // The other parameters are not read.
        aclopCompileAndExecute(name: Ptr<Char>) => options::refuse_operator, Query;
    }

    answers {
        aclAppLog() -> () => options::log, ();
        aclCreateTensor(
            shape: Ptr<i64>, axes: u64, dtype: Enum, strides: Ptr<i64>, offset: i64, format: Enum,
            storage_shape: Ptr<i64>, storage_axes: u64, data: Addr
        ) -> Handle => operands::create_tensor, Handle::NULL;
        aclCreateScalar(value: Ptr<u8>, dtype: Enum) -> Handle
            => operands::create_scalar, Handle::NULL;
        aclCreateIntArray(values: Ptr<i64>, len: u64) -> Handle
            => operands::create_int_array, Handle::NULL;
        aclCreateTensorList(tensors: Ptr<Handle>, len: u64) -> Handle
            => operands::create_tensor_list, Handle::NULL;
    }
}

/// Exports both calls of each kernel.
macro_rules! kernels {
    ($($name:ident($($arg:ident: $type:ty),*) => $steps:ident;)*) => {$(
        const _: () = {
            const FIRST: &str = concat!(stringify!($name), "GetWorkspaceSize");

            #[unsafe(export_name = concat!(stringify!($name), "GetWorkspaceSize"))]
            extern "C" fn first($($arg: $type,)* bytes: Ptr<u64>, executor: Ptr<Handle>) -> i32 {
                enter(FIRST, ALL, Query, |process| {
                    let outputs = Outputs(bytes, executor);
                    kernels::prepare(process, outputs, |all| kernels::$steps(all, $($arg),*))
                })
            }

            #[unsafe(no_mangle)]
            extern "C" fn $name(workspace: Addr, bytes: u64, executor: Handle, stream: Handle) -> i32 {
                enter(stringify!($name), ALL, Work, |process| {
                    kernels::launch(process, workspace, bytes, executor, stream)
                })
            }
        };
    )*};
}

kernels! {
    aclnnInplaceCopy(to: Handle, from: Handle) => assign;
    aclnnInplaceFillScalar(to: Handle, value: Handle) => assign;
    aclnnInplaceFillTensor(to: Handle, value: Handle) => assign;
    aclnnInplaceZero(to: Handle) => zero;
    aclnnInplaceOne(to: Handle) => one;
    aclnnCast(from: Handle, dtype: Enum, to: Handle) => cast;
    aclnnCat(parts: Handle, axis: i64, to: Handle) => concatenate;
    aclnnConstantPadNd(from: Handle, widths: Handle, value: Handle, to: Handle) => pad;
    aclnnAdd(left: Handle, right: Handle, scale: Handle, to: Handle) => add;
    aclnnAdds(left: Handle, right: Handle, scale: Handle, to: Handle) => add;
    aclnnInplaceAdd(to: Handle, other: Handle, scale: Handle) => add_in_place;
    aclnnInplaceAdds(to: Handle, other: Handle, scale: Handle) => add_in_place;
    aclnnInplaceMul(to: Handle, other: Handle) => multiply;
    aclnnInplaceMuls(to: Handle, other: Handle) => multiply;
    aclnnInplaceDiv(to: Handle, other: Handle) => divide;
    aclnnInplaceDivs(to: Handle, other: Handle) => divide;
    aclnnInplaceDivMod(to: Handle, other: Handle, mode: i32) => divide_rounding;
    aclnnInplaceDivMods(to: Handle, other: Handle, mode: i32) => divide_rounding;
    aclnnReduceSum(from: Handle, axes: Handle, keeps_axes: u8, dtype: Enum, to: Handle) => sum;
    aclnnGtTensor(left: Handle, right: Handle, to: Handle) => greater;
}
