/* Every threshold that picks a route or a precision, and every block size, each with its reason.
 * Times are from x86 processors with AVX2 or AVX-512. The tiles' own shapes follow from the count
 * of registers, and are in kernels/simd.h. */
#ifndef FLR_TUNING_H
#define FLR_TUNING_H

/* ---- Limits ---- */

enum {
    /* A square matrix of this side takes 7 GB, and the normal equation holds a few. */
    FLR_LARGEST_SYSTEM = 30000,
    /* Binomial coefficients of this degree still fit a double-double exactly. */
    FLR_MOST_DEGREE = 100,
};

/* ---- Routes ---- */

enum {
    /* Past this many rows and terms, a few dozen reads of X beat multiplying it by itself. */
    FLR_LARGEST_DIRECT = 10000,
    /* Below this many rows or terms, the direct route takes a few milliseconds at the most. */
    FLR_CHEAP_ITERATION = 400,
    /* Conjugate steps that a ridge on sparse counts takes, give or take a factor of two. */
    FLR_TYPICAL_STEPS = 150,
    /* On word counts, scaling one term for so many rows took the fewest steps, within 30%. */
    FLR_ROWS_A_HEAVY_TERM = 10,
    /* Up to this many terms their gram is cheap however few the rows, and gives standard errors. */
    FLR_NARROW_TERMS = 200,
    /* Up to here it still takes only seconds, where the gram of the rows cannot serve. */
    FLR_RESCUED_TERMS = 2500,
    /* A turn of fewer targets would spend most of its time on the products among the terms. */
    FLR_LEAST_TURN = 32,
    /* A turn that takes longer, some milliseconds, keeps all the threads busy on its own. */
    FLR_SHARED_TURN_CYCLES = 10000000,
    /* Fewer targets than this never repay the setting up of a projector. */
    FLR_LEAST_PROJECTED = 6,
    /* Through the rows, so many targets for each term repay making one matrix of a projector's two.
     */
    FLR_FOLDED_SHARE = 2,
    /* With fewer terms, half the gram costs less than the two passes that float32 sums add. */
    FLR_LEAST_SINGLE = 256,
    /* With so many rows for each term, judging float32 sums in vain costs under a third. */
    FLR_SINGLE_TALLNESS = 6,
    /* Up to this many ridges, a factor for each is quicker than one eigendecomposition. */
    FLR_FEW_RIDGES = 4,
    /* Up to this many terms, even the double-double gram of few rows takes only microseconds. */
    FLR_FEW_TERMS = 12,
    /* Up to this many terms, packing sparse ones costs a projector less than walking them would. */
    FLR_WIDEST_UNPACKED = 256,
    /* With fewer levels, packing a category's indicators is quicker than walking its codes. */
    FLR_LEAST_WALKED_LEVELS = 64,
    /* From this many vectors on, the tile multiplies quicker than one vector at a time. */
    FLR_LEAST_TILED_VECTORS = 4,
    /* Up to this many columns, Jacobi's rotations are quicker than a call to LAPACK. */
    FLR_SMALL_SVD = 20,
    /* Fixed steps run on the gram only while it stays under 200 MB. */
    FLR_WIDEST_DESCENT_GRAM = 5000,
    /* Multiplying a row by this many columns takes as long as reading it. */
    FLR_COLUMNS_A_READ = 25,
    /* Up to this width, the normal equation costs no more than a few dozen steps of descent. */
    FLR_NARROW_DESCENT = 100,
    /* Up to this size it still takes under a second, where it can settle what iteration cannot. */
    FLR_CHEAP_DIRECT = 1000,
    /* Descent gives up here by default. Conjugate steps need about 20 for each unit of the
     * condition number, and fixed ones as many for each unit of its square. */
    FLR_MOST_CONJUGATE_STEPS = 100000,
    FLR_MOST_FIXED_STEPS = 1000000,
    /* Up to this width, a vector of small problems stays in the first two levels of cache. */
    FLR_WIDEST_IN_LANES = 40,
    /* A longer group spends its time on the sums, which a lane that fails would have wasted. A
     * longer window that is hard is quicker by merging moments than from its own rows. */
    FLR_LONGEST_IN_LANES = 500,
    /* Fewer windows than this are quicker from their own rows than from a core and running sums. */
    FLR_LEAST_RUN = 24,
};

/* ---- Precision ---- */

enum {
    /* Rows x width^2 up to which double-double sums cost less than a second attempt would. */
    FLR_TINY_PRODUCTS = 1200,
    /* The same for a polynomial, whose float64 attempt nearly always needs refinement. */
    FLR_TINY_POLYNOMIAL = 20000,
    /* Below this, a factor that is good for all purposes costs only microseconds more. */
    FLR_LEAST_ROUGH = 50000,
    /* Up to this size a double-double factor costs less than refining a float64 one. */
    FLR_SMALL_SYSTEM = 32,
    /* Beside walked entries, double-double sums of this many packed columns go unnoticed. */
    FLR_FEW_PACKED = 16,
    /* Proving a row dependent costs what double-double sums do for this many rows. */
    FLR_ROWS_A_SUSPECT = 16,
    /* Up to this size, inverting a factor costs less than the waits in a few solves with it. */
    FLR_SMALL_SPECTRUM = 64,
    /* Power iteration ends between these, once a round raises its estimate by under FLR_POWER_RISE.
     * Bounds need an eigenvalue only to within a factor of two. */
    FLR_LEAST_POWER_ROUNDS = 3,
    FLR_MOST_POWER_ROUNDS = 16,
    /* Up to this many cells, sums that turn out to need scaling cost only microseconds
     * to repeat. */
    FLR_UNSCALED_CELLS = 20000,
    /* A third pass to bound the error of float32 sums would make giving them up too costly. */
    FLR_MOST_PROBINGS = 2,
    /* Each step of refinement gains six digits, so more steps mean that it does not converge. */
    FLR_MOST_REFINEMENTS = 5,
};

#define FLR_POWER_RISE 1.05

/* Leaving norms this far apart unscaled costs a bound on the condition a digit at the most. */
#define FLR_ALIKE_NORMS 16

/* The error of a cell of a gram or a factor, relative to the root of its two diagonal cells: a few
 * roundings of each precision. */
#define FLR_FLOAT32_NOISE 0x1p-22
#define FLR_FLOAT64_NOISE 0x1p-51
#define FLR_DOUBLE_DOUBLE_NOISE 0x1p-100

/* Unless float32 sums are exact, their errors have not been seen to average out below this. */
#define FLR_LEAST_FLOAT32_NOISE 0x1p-31

/* A float64 sum of a block of equal rows errs this many times as much. A sweep's are shorter. */
#define FLR_MOST_PILE_UP 10.0
#define FLR_SWEEP_PILE_UP 3.0

/* One rounding, for errors that fall in all directions and of which only the
 * weakest is magnified by the whole condition number. Measured errors reach half such a bound. */
#define FLR_SPREAD_ROUNDING 0x1p-53

/* The noise for a window's running sums, which add up to a few hundred rows one by one. */
#define FLR_RUNNING_NOISE 0x1p-48

/* The same for a gram that the user summed, in roundings of its type. */
#define FLR_GIVEN_GRAM_ROUNDINGS 32

/* Such a gram is reported once it leaves the solution with a relative error of this much. In
 * float64 that is a condition number of 1e6, where a fit warns too. */
#define FLR_LOSSY_GRAM_ERROR 2.2e-4

/* A float64 factor serves while a solve with it keeps this relative error: enough for the six
 * digits of standard errors, and for refinement to gain six digits a step. */
#define FLR_MOST_CONTRACTION 0x1p-22

/* The same for a measured bound, which needs no room: standard errors err by half of it. */
#define FLR_MEASURED_CONTRACTION 1e-6

/* Four random probes understate a direction by more than this one time in ten, and by twice as
 * much one time in 150. */
#define FLR_PROBE_MARGIN 2

/* The same where it need only prove the rank, and gain two digits a step. Real errors are a hundred
 * times below the bound. */
#define FLR_ROUGH_CONTRACTION 0x1p-7
#define FLR_ROUGH_PIVOT 0x1p-42

/* The norm of a noisy target's scaled coefficients, over the largest of them or the
 * target's own. */
#define FLR_TYPICAL_COEFFICIENTS 3

/* A mean square this far from one costs a product on the tile no more than 8 of its bits. */
#define FLR_MOST_IMBALANCE 0x1p8

/* Rounding errors average out over this many rows at the most, since more may be repeats. */
#define FLR_AVERAGING_ROWS 64

/* Where only three distinct rows carry the weakest direction, whitening errs as if this many had
 * averaged out its worst case. */
#define FLR_CARRYING_ROWS 9

/* Whitening in float64 must leave this much room for the other errors of a target of pure noise. */
#define FLR_FAIR_MARGIN 1.2

/* Through well-conditioned rows, a projector breaks even at about this many targets for each row.
 */
#define FLR_PROJECTED_SHARE 0.75

/* A residual within this share of the target's norm meets the promise on rss whatever its error. */
#define FLR_VANISHING_RESIDUAL 1e-14

/* A float64 pivot below this share of its column's square is too poor to refine with. */
#define FLR_SMALLEST_PIVOT 0x1p-32

/* Bounds on relative errors, each a little inside the promise of docs/accuracy.md. */
#define FLR_TOLERANCE 6e-13            /* coefficients: 12 digits */
#define FLR_WINDOW_TOLERANCE 2e-10     /* those of a window: 9 digits */
#define FLR_ITERATIVE_TOLERANCE 5e-8   /* the least that iteration may return: 7 digits */
#define FLR_DEPENDENCY_TOLERANCE 1e-13 /* a dependency's, which the least norm passes on */
#define FLR_SQUARE_TOLERANCE 2.5e-10   /* a residual sum of squares: 9 digits */

/* The share of a target's sum of squares below which a double-double gram resolves no residual, and
 * the same for a double-double pass over the data. */
#define FLR_GRAM_RESOLUTION 2e-29
#define FLR_DATA_RESOLUTION 1e-36

/* A centre of up to this many spreads may be taken off after a product rather than before it, at a
 * cost of two digits. */
#define FLR_MILD_CENTRE 64

/* Without an intercept, an offset of so many deviations may cost a target's coefficients a digit.
 */
#define FLR_EXCUSED_OFFSET 8

/* Centring the gram of the rows afterwards costs a digit when the squares of the terms' means add
 * up to this many times their variances. Counts and indicators stay far below it. */
#define FLR_MILD_ROW_OFFSETS 8

/* An SVD errs by the rounding of its largest value, so it vouches only for those this close
 * to it. */
#define FLR_SVD_REACH 1e-7

/* Residuals below this share of the parts that cancel in them are taken in double-double. */
#define FLR_CANCELLED_RESIDUAL 1e-7

/* Descent reads the data where sums from the gram would cancel by more than this, and does so in
 * double-double once the residual is this small beside its parts. */
#define FLR_MOST_CANCELLATION 1e3
#define FLR_NEARLY_PERFECT 1e-5

/* One less a leverage has lost four digits here, so a smaller one is summed from the other rows. */
#define FLR_LEAST_SLACK 1e-4

/* ---- Rank ---- */

/* A combination of float32 or float16 columns is rounding while its norm is within this many
 * standard deviations of their rounding errors. Celsius beside Fahrenheit measures 0.9 to 1.4, and
 * a date that float32 holds to two days, over one week, measures 4.1. */
#define FLR_ROUNDING_DEVIATIONS 2.5

/* Rounding that has piled up, as in a running total, can exceed that. But it leaves far less than
 * this share of the column's spread unexplained by the others. */
#define FLR_DOUBTFUL_SHARE 0.25

/* Minus the logarithm of the chance that noise passes for signal in such a column. The tail bound
 * that uses it is loose, so the real chance is about 1e-3. */
#define FLR_NOISE_EXPONENT 3.0

/* A dependency that leaves less of its column than this owes nothing to a narrow type. */
#define FLR_FLOAT64_DEPENDENCY 1e-9

/* A loss of this share of a target's variance does not keep such a column either: R^2 then moves by
 * less than its promised digits. */
#define FLR_NEGLIGIBLE_LOSS 1e-9

/* Within 2.5 deviations, it takes this share. The rounding of a float16 explains a millionth of a
 * target that follows the true values. */
#define FLR_ROUNDING_LOSS 1e-2

/* Terms span a constant if they leave no more than this share of its square unexplained. It stands
 * well above the noise of float64 sums, so that a column of ones needs no second pass. */
#define FLR_CONSTANT_SHARE 0x1p-40

/* Iteration takes a solution as unique once a random start has shrunk so far that a direction of
 * dependency would have stopped it, but for this chance. */
#define FLR_PROBE_RISK 1e-3

/* It needs no such test if a ridge lifts every eigenvalue of the scaled Hessian to this: the bound
 * from the ridge then costs fewer steps than the test would. */
#define FLR_AMPLE_PENALTY 1e-7

/* ---- The lasso ---- */

enum {
    /* With fewer terms, a tall gram takes less time than the passes of screening. */
    FLR_LEAST_SCREENED = 1500,
    /* Terms that are freed at once: enough for the tile, and few enough to leave again cheaply. */
    FLR_MOST_ARRIVALS = 96,
    /* Past this, iterating on sparse columns beats their factor even without a ridge. */
    FLR_LARGEST_SPARSE_FACE = 2000,
    /* A face of n terms costs as much as n^3 over this many values in conjugate steps. */
    FLR_CUBES_A_SPARSE_CELL = 64,
    /* A round frees one term at the least, and few terms enter more than twice. */
    FLR_ROUNDS_A_TERM = 10,
    /* Refinement that gains two digits a round has finished by then. */
    FLR_MOST_IDLE_ROUNDS = 7,
    /* Up to this size, a whole minimum takes less time than Ctrl-C may wait. */
    FLR_QUICK_FACE = 100,
    /* Strengths whose minima are checked in one pass, which then costs about two reads. */
    FLR_MOST_STOPS = 16,
    /* A working set has this many terms to spare and as many again as are in use, up to the
     * ample number and an eighth of them. Its gram grows with the square. */
    FLR_LEAST_SPARE = 128,
    FLR_AMPLE_SPARE = 384,
    /* Conjugate steps on a face, after which its factor is the quicker way. */
    FLR_MOST_FACE_STEPS = 3000,
    /* After so many of them it is worth a look at whether the step is blocked. */
    FLR_STEPS_A_LOOK = 8,
    /* The cap on a term's weight in those steps is within a factor of two by then. */
    FLR_CAPPING_ROUNDS = 6,
    /* The spare terms double after so many rounds in vain, so that they soon are all the terms. */
    FLR_FAILURES_A_DOUBLING = 8,
    FLR_MOST_FAILURES = 400,
};

/* Targets in one task take about this long, which is far more than setting it up. */
#define FLR_LASSO_TASK_CYCLES 1e6

/* For the moments: a little inside the promise of 10 digits. */
#define FLR_LASSO_TOLERANCE 3e-11

/* A last step of refinement this short, relative to the target, leaves an error far below it. */
#define FLR_LAST_STRIDE 1e-11

/* A strength within this share of a term's slope is within rounding of a knot. */
#define FLR_KNOT_ROUNDING 0x1p-50

/* Bounds on the error of a slope, relative to what cancels in it: in double-double and float64. */
#define FLR_SLOPE_NOISE 0x1p-90
#define FLR_ROUGH_SLOPE_NOISE 0x1p-44

/* As FLR_ROUGH_PIVOT, in double-double. A term that enters beside others needs a margin over it. */
#define FLR_LEAST_PRECISE_PIVOT 0x1p-96
#define FLR_PIVOT_MARGIN 64

/* The noise of a pivot follows the sum of all that cancels in it, which takes a solve to find. That
 * is done within this factor of the least pivot, which itself allows for a sum of so many norms. */
#define FLR_SUSPECT_PIVOT 0x1p32
#define FLR_GROSS_ALLOWANCE 8

/* A raw power is all but a combination of the lower ones: by its centre's powers, and by about the
 * first figure for each degree. Past the second in all, double-double cannot tell them apart. */
#define FLR_CANCELLATION_A_DEGREE 2.5
#define FLR_MOST_RAW_CANCELLATION 4e12

/* A combination of the free terms may have so many times the largest of their slopes. */
#define FLR_SHARED_PULL 1024

/* The relative error that conjugate steps leave on a face, and so the gain of a round. */
#define FLR_FACE_CONTRACTION 1e-5

/* Without a ridge they bound only its residual, so the last must be this much shorter. */
#define FLR_UNBOUNDED_STRIDE 1e-3

/* A blocked step ends once it had this share of its fall at the last look. */
#define FLR_MOST_OF_THE_FALL 0.9

/* A bent step that is shorter than this share of Newton's is not worth another try. */
#define FLR_LEAST_BEND 0.03

/* Screening lets the lasso fall by this factor at the most, down to this share of where the path
 * starts. By then the support has stopped growing. */
#define FLR_LASSO_FALL 0.5
#define FLR_LEAST_WAYPOINT 1e-4

/* ---- Absorbed effects ---- */

enum {
    /* Conjugate steps settle an effect of so few levels in no more than that many. */
    FLR_FEW_LEVELS = 32,
    /* The nodes of a group take as long to come from memory as so many groups take to add up. */
    FLR_GROUPS_AHEAD = 24,
    /* A pass sums so many columns over the levels, where their sums stay in the cache. */
    FLR_PROJECTED_TOGETHER = 32,
    /* After so many steps their rate tells how many more the diagonal would need. */
    FLR_TRIAL_STEPS = 5,
    /* Factoring a Laplacian, and the steps that follow, take as long as this many. */
    FLR_STEPS_A_LAPLACIAN = 45,
    /* Only three effects or more that are poorly connected to each other need thousands. */
    FLR_MOST_ABSORBING_STEPS = 20000,
    /* Two rounds settle most columns, and three or four show that one is absorbed. */
    FLR_MOST_PROJECTIONS = 8,
    /* One-sided Jacobi needs a dozen sweeps, and a few more for each 16 digits between units. */
    FLR_MOST_CLIPPING_SWEEPS = 60,
};

/* Squares of errors. A round lessens that of a projection by the first, down to the second share of
 * the column's. Below the third, rounding may end its progress. */
#define FLR_PROJECTION_GAIN 1e-17
#define FLR_FINEST_PROJECTION 1e-29
#define FLR_STALLED_PROJECTION 1e-24

/* A round that moves a column by no more than this leaves an error near its rounding. */
#define FLR_SETTLED_PROJECTION 1e-6

/* Means whose rounding is bounded by this share of what they leave need no second round. */
#define FLR_MEAN_TOLERANCE 1e-12

/* Past this ratio of a column's parts to what is left of it, a float64 round cannot be the last. */
#define FLR_MOST_PLAIN_CANCELLATION 1e3

/* The rounding of a row that outweighs those with residuals by more than this may hide them. */
#define FLR_MOST_OUTWEIGHING 1e12

/* A column whose parts outweigh it by more than this is taken in double-double. */
#define FLR_MILD_CANCELLATION 16

/* Restrictions whose scaled covariance has a root this close to singular have no test. */
#define FLR_SINGULAR_COVARIANCE 1e-13

/* An eigenvalue of a sum of grams is rounding within this share of their traces. */
#define FLR_EIGENVALUE_NOISE 0x1p-46

/* ---- Blocks and memory ---- */

enum {
    /* Kernels take rows in groups of this many, a multiple of every count of lanes. */
    FLR_ROW_GROUP = 8,
    /* The rows of a packed block, which stays in the first-level cache while it is narrow. */
    FLR_MOST_ROWS = 256,
    /* The same in double-double, where longer sums would lose bits to their anchor. */
    FLR_DOUBLE_DOUBLE_ROWS = 64,
    /* The same in float32, whose errors grow with the root of this. Shorter sums slow the tile. */
    FLR_SINGLE_ROWS = 96,
    /* While so many rows fit so many bytes, they are worth fetching to the first level ahead. */
    FLR_NEAR_ROWS = 64,
    FLR_NEAR_BYTES = 16 << 10,
    /* Rows of a result whose panels stay in the second-level cache while all columns pass by. */
    FLR_BAND = 144,
    /* Up to this width, a block of the most rows stays in the first-level cache. */
    FLR_NARROW_GRAM = 12,
    /* Up to this width, double-double products are quicker along the rows than across them. */
    FLR_WIDEST_BY_COLUMNS = 48,
    /* Up to this width, 64 parts of the rows can each have a gram within FLR_PART_BYTES. */
    FLR_WIDEST_IN_PARTS = 264,
    /* Columns of a slab that one task packs: whole panels of any type, in the second-level cache.
     */
    FLR_CHUNK_COLUMNS = 256,
    /* Columns that Cholesky eliminates at once: deep enough for the tile to run at its peak. */
    FLR_CHOLESKY_BLOCK = 96,
    /* Rows or columns of a triangular solve in one task: two tiles wide on AVX-512. */
    FLR_STRIP = 48,
    /* Up to this many columns, products with targets are too brief to pack those beforehand. */
    FLR_WIDEST_RIDING = 288,
    /* Up to this depth a strip stays in the first-level cache, so narrow bands of a triangle cost
     * no more a product than wide ones, and waste fewer. */
    FLR_FINELY_BANDED = 80,
    /* Targets in one task of a projector: their rows come in runs of 8 KB, and a packed block takes
       a quarter of the second-level cache. Their sums take half as much. */
    FLR_WIDEST_STRIP = 20 * FLR_STRIP,
    FLR_STRIP_CELLS = 1 << 15,
    /* One task has room for the sums of so many targets, and so many layers give the tasks enough
       to share. */
    FLR_FLEETING_TARGETS = 4 * FLR_STRIP,
    FLR_LEAST_FLEETING = 4,
    /* Packed blocks whose products are added in float64, which costs the sum no more than a bit. */
    FLR_CHUNK_LAYERS = 8,
    /* Up to so many in all, another half a bit costs less than adding up the chunks. */
    FLR_PLAIN_LAYERS = 32,
    /* The mean of this many rows centres a target to within half its deviation. */
    FLR_SAMPLED_ROWS = 4,
    /* That of so many is a fair guess at the centre of any variable. */
    FLR_GUESSED_ROWS = 16,
    /* Packed cells that wait for the lanes stay in the second-level cache. */
    FLR_LANE_CELLS = 1 << 15,
    /* Among so many groups, most find others of their length to share a vector with. */
    FLR_GROUPS_A_TASK = 256,
    /* A task of fewer windows would cut too many of their runs short. */
    FLR_LEAST_WINDOWS = 512,
    /* Enough parts to share among 64 cores without waiting long for the last. */
    FLR_MOST_PARTS = 512,

    /* Rows of a block of compressed rows: long enough that one vector at a time holds the cache. */
    FLR_CSR_ROWS = 1 << 13,
    /* A block of compressed columns takes a search in each, which so many entries must repay. */
    FLR_ENTRIES_A_SEARCH = 128,
    FLR_MOST_CSC_ROWS = 1 << 19,

    /* Together these keep a call within its 64 MB. A slab also stays in the last-level cache. */
    FLR_PART_BYTES = 35 << 20,   /* the results of all parts */
    FLR_READER_BYTES = 24 << 20, /* the blocks of all workers */
    FLR_SLAB_BYTES = 8 << 20,    /* packed rows or entries that all workers share */
    FLR_REGION_BYTES = 16 << 20, /* scratch that stays with the process, as far as it was used */
    FLR_TURN_BYTES = 2 << 20,    /* the sums of a turn of targets, which stay in the cache */
    FLR_MAP_BYTES = 24 << 20,    /* a projector through the rows, which is as large as the data */
    FLR_RUN_BYTES = 1 << 20,     /* the suffix sums of a run of windows, per worker */
};

#endif
