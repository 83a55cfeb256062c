/* Whether a projector's results keep their promises, for a vector of targets at a time. The errors
 * are those of solvers/projector.h. */

typedef struct {
    vec square, along, explained, scaled;
    vec error; /* of u, squared */
} projected;

FLR_INLINE vec_mask have_their_digits(const flr_standards *rules, const flr_strip *s, ptrdiff_t t,
                                      projected p) {
    vec spread = p.square - (double)rules->intercept * squared(p.along);
    vec error = p.error * (rules->map_gain * rules->map_gain) + squared(vec_load(s->shrinking + t));
    return (p.square < 0x1p600) & ((p.square > 0x1p-600) | (vec_load(s->zero + t) > 0)) &
           (error <=
            rules->tolerance * rules->tolerance * vec_max(spread, vec_load(s->largest + t)));
}

/* The square of the residual, and in `doubt` its error. */
FLR_INLINE vec residual_square(const flr_standards *rules, const flr_strip *s, ptrdiff_t t,
                               projected p, vec error, vec *doubt) {
    vec ridge = vec_load(s->ridge + t), residual = {0};
    *doubt = (vec){0};
    if (!rules->interpolates) {
        residual = p.square - p.explained;
        *doubt = rules->target_noise * p.square + rules->square_noise * p.scaled;
    }
    if (rules->penalized) {
        vec penalty = ridge * vec_load(s->plain + t);
        vec pull = vec_sqrt(rules->shrinks ? p.explained : penalty);
        *doubt += vec_select(ridge > 0, 2 * error * pull, (vec){0});
        return residual - penalty;
    }
    if (!rules->has_shortfalls)
        return residual;
    /* Where the rows are met but for the ridge, the shortfalls are in its units. */
    vec unit = rules->interpolates ? ridge : vec_all(1);
    vec shortfall = unit * vec_sqrt(vec_load(s->shortfall + t));
    *doubt += 2 * shortfall * unit * rules->shortfall_gain * error;
    return residual + squared(shortfall);
}

static void judge_strip(const flr_standards *rules, flr_strip *s, ptrdiff_t count) {
    for (ptrdiff_t t = 0; t < count; t += LANES) {
        projected p = {vec_load(s->squares + t), vec_load(s->along + t), vec_load(s->explained + t),
                       .scaled = vec_load(s->scaled + t)};
        vec left = p.square - p.explained, doubt;
        p.error = rules->errors.of_target * rules->errors.of_target * p.square +
                  rules->errors.of_coefficients * rules->errors.of_coefficients * p.scaled +
                  rules->errors.of_whitened * rules->errors.of_whitened * p.explained +
                  rules->errors.of_residual * rules->errors.of_residual * vec_max(left, -left);
        vec error = vec_sqrt(p.error) + vec_load(s->drift + t);
        vec residual = residual_square(rules, s, t, p, error, &doubt);
        vec total = p.square - (double)rules->centred * squared(p.along);
        vec_mask sound = have_their_digits(rules, s, t, p),
                 exact = doubt <= FLR_SQUARE_TOLERANCE * residual;
        if (rules->coefficients_only)
            exact = sound;
        else
            sound &= 2 * FLR_FLOAT64_NOISE * p.square <= FLR_SQUARE_TOLERANCE * total;
        vec close = vec_all(rules->has_shortfalls ? FLR_UNSETTLED : FLR_NEEDS_RESIDUAL);
        vec_store(s->verdict + t, vec_select(sound, vec_select(exact, vec_all(FLR_SETTLED), close),
                                             vec_all(FLR_UNSETTLED)));
        vec_store(s->total_norm + t, vec_sqrt(total));
        vec_store(s->residual_norm + t, vec_sqrt(residual));
        vec_store(s->error + t, error);
    }
}
