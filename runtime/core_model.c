#include "runtime/core_model.h"

#include "support/os/process.h"

/* An allowance for ending one shared step and announcing the next: some ten cache lines that change cores. */
enum { HANDOVER_NANOSECONDS = 2000 };

typedef struct core {
    int64_t nanoseconds;
    int turn; /* The shares that it has found empty. */
} core;

static int64_t read_clock(void) {
    return bl_cpu_nanoseconds(CLOCK_THREAD_CPUTIME_ID);
}

/* The core that is free soonest and still looks for work, or -1. */
static int next_core(const core *cores, int count) {
    int next = -1;
    for (int index = 0; index < count; index++)
        if (cores[index].turn < count && (next < 0 || cores[index].nanoseconds < cores[next].nanoseconds))
            next = index;
    return next;
}

bool bl_core_model_launch(bl_core_model *model, const bl_launch *launch, void *scratch) {
    if (bl_launch_threads(launch, model->core_count) <= 1)
        return launch->task_count <= 0 ||
               launch->kernel(launch->arguments, 0, launch->task_count, scratch, false) == 0;
    int64_t start = read_clock(), latest = 0;
    bl_round round = bl_plan_round(launch, model->core_count, 1);
    bl_share shares[BL_MOST_THREADS];
    for (int index = 0; index < round.share_count; index++)
        atomic_init(&shares[index].left, (bl_grains){0});
    core cores[BL_MOST_THREADS] = {0};
    bool succeeded = true, resumes = false;
    int last_claimant = -1;
    for (int self; (self = next_core(cores, round.share_count)) >= 0;) {
        core *claimant = &cores[self];
        bl_grains taken;
        int owner = self + claimant->turn;
        owner -= owner < round.share_count ? 0 : round.share_count;
        if (!bl_claim_grains(shares, round, owner, claimant->turn == 0, &taken)) {
            claimant->turn++;
            continue;
        }
        /* The cores share one scratch, so they repeat more packing than real ones would. */
        resumes &= self == last_claimant;
        last_claimant = self;
        int64_t before = read_clock();
        succeeded &= bl_run_grains(launch, round, taken, scratch, &resumes);
        claimant->nanoseconds += read_clock() - before;
        latest = claimant->nanoseconds > latest ? claimant->nanoseconds : latest;
    }
    model->saved_nanoseconds += read_clock() - start - (latest + HANDOVER_NANOSECONDS);
    return succeeded;
}

double bl_core_model_seconds(const bl_core_model *model) {
    return 1e-9 * (double)(read_clock() - model->saved_nanoseconds);
}
