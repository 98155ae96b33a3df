template <typename Chain, typename... Arguments>
inline void pack_thread_chain(Arguments... arguments) {
    PACK((borrow_sfpu(
        [](Arguments... own) { _llk_math_eltwise_unary_sfpu_params_(Chain::run, 0, VectorMode::RC_custom, own...); },
        arguments...)));
}
