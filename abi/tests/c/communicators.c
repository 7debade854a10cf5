/* Groups, communicators and intercommunicators. */

#include "check.h"

#define WORLD MPI_COMM_WORLD

static MPI_Group everyone;

/* Checks that a group's members are the world's ranks `first`, `first + step` and so on, and frees it. */
static void check_group(MPI_Group group, int size, int first, int step) {
    int own = MPI_UNDEFINED;
    CHECK(QUERY(MPI_Group_size, group) == size);
    for (int rank = 0; rank < size; rank++) {
        CHECK(QUERY(MPI_Group_translate_ranks, group, 1, &rank, everyone) == first + rank * step);
        if (first + rank * step == world_rank)
            own = rank;
    }
    CHECK(QUERY(MPI_Group_rank, group) == own);
    CHECK(QUERY(MPI_Group_translate_ranks, everyone, 1, &world_rank, group) == own);
    CHECK(size > 0 || group == MPI_GROUP_EMPTY);
    MPI_Group_free(&group);
    CHECK(group == MPI_GROUP_NULL);
}

/* As check_group, and checks that data flows in that order. */
static void check_comm(MPI_Comm comm, int size, int first, int step) {
    int members[MAX_RANKS];
    MPI_Group group;
    MPI_Comm_group(comm, &group);
    check_group(group, size, first, step);
    CHECK(QUERY(MPI_Comm_size, comm) == size);
    CHECK(first + QUERY(MPI_Comm_rank, comm) * step == world_rank);
    MPI_Allgather(&world_rank, 1, MPI_INT, members, 1, MPI_INT, comm);
    for (int rank = 0; rank < size; rank++)
        CHECK(members[rank] == first + rank * step);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

static void groups(void) {
    int last = world_size - 1, evens = (world_size + 1) / 2, null = MPI_PROC_NULL;
    MPI_Group even, odd, reversed, result;
    MPI_Group_range_incl(everyone, 1, (int[][3]){{0, last, 2}}, &even);
    MPI_Group_range_excl(everyone, 1, (int[][3]){{0, last, 2}}, &odd);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{last, 0, -1}}, &reversed);
    CHECK(QUERY(MPI_Group_compare, everyone, reversed) == (last ? MPI_SIMILAR : MPI_IDENT));
    CHECK(QUERY(MPI_Group_compare, even, odd) == MPI_UNEQUAL);
    CHECK(QUERY(MPI_Group_translate_ranks, everyone, 1, &null, even) == MPI_PROC_NULL);

    MPI_Group_incl(everyone, 1, &last, &result);
    check_group(result, 1, last, 0);
    MPI_Group_excl(reversed, 1, (int[]){0}, &result);
    check_group(result, last, last - 1, -1);
    MPI_Group_incl(everyone, 0, NULL, &result);
    check_group(result, 0, 0, 0);
    MPI_Group_intersection(reversed, even, &result);
    check_group(result, evens, 2 * (evens - 1), -2);
    MPI_Group_difference(everyone, even, &result);
    CHECK(QUERY(MPI_Group_compare, result, odd) == MPI_IDENT);
    MPI_Group_free(&result);
    MPI_Group_union(odd, everyone, &result);
    CHECK(QUERY(MPI_Group_rank, result) == world_rank / 2 + (world_rank % 2 ? 0 : world_size / 2));
    MPI_Group_free(&result);

    MPI_Comm comm;
    MPI_Comm_create(WORLD, even, &comm);
    if (world_rank % 2)
        CHECK(comm == MPI_COMM_NULL);
    else
        check_comm(comm, evens, 0, 2);
    MPI_Comm_create(WORLD, world_rank % 2 ? odd : even, &comm);
    check_comm(comm, world_rank % 2 ? world_size / 2 : evens, world_rank % 2, 2);

    check_group(even, evens, 0, 2);
    check_group(odd, world_size / 2, 1, 2);
    check_group(reversed, world_size, last, -1);
}

static void duplicates_and_splits(void) {
    MPI_Comm copy, comm;
    MPI_Comm_dup(WORLD, &copy);
    CHECK(QUERY(MPI_Comm_compare, WORLD, WORLD) == MPI_IDENT);
    CHECK(QUERY(MPI_Comm_compare, WORLD, copy) == MPI_CONGRUENT);
    CHECK(QUERY(MPI_Comm_compare, WORLD, MPI_COMM_SELF) == (world_size > 1 ? MPI_UNEQUAL : MPI_CONGRUENT));
    CHECK(QUERY(MPI_Comm_test_inter, copy) == 0);

    /* A message on one communicator is invisible on the other. */
    int values[] = {1, 2}, got;
    MPI_Request sends[2];
    MPI_Isend(&values[0], 1, MPI_INT, world_rank, 0, WORLD, &sends[0]);
    MPI_Isend(&values[1], 1, MPI_INT, world_rank, 0, copy, &sends[1]);
    CHECK(MPI_Recv(&got, 1, MPI_INT, world_rank, 0, copy, MPI_STATUS_IGNORE) == MPI_SUCCESS && got == 2);
    CHECK(MPI_Recv(&got, 1, MPI_INT, world_rank, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS && got == 1);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);

    MPI_Comm_split(copy, 3, -world_rank, &comm);
    CHECK(QUERY(MPI_Comm_compare, WORLD, comm) == (world_size > 1 ? MPI_SIMILAR : MPI_CONGRUENT));
    check_comm(comm, world_size, world_size - 1, -1);
    MPI_Comm_split(copy, world_rank ? 0 : MPI_UNDEFINED, 0, &comm);
    if (world_rank)
        check_comm(comm, world_size - 1, 1, 1);
    else
        CHECK(comm == MPI_COMM_NULL);
    check_comm(copy, world_size, 0, 1);
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    check_comm(comm, 1, world_rank, 0);
}

static void between_groups(int boundary) {
    int is_low = world_rank < boundary, remote_first = is_low ? boundary : 0, got;
    int remote_size = is_low ? world_size - boundary : boundary, rank = is_low ? world_rank : world_rank - boundary;
    MPI_Comm inter = two_groups(boundary), other;
    MPI_Group group;
    CHECK(QUERY(MPI_Comm_test_inter, inter) == 1);
    CHECK(QUERY(MPI_Comm_remote_size, inter) == remote_size);
    MPI_Comm_remote_group(inter, &group);
    check_group(group, remote_size, remote_first, 1);

    MPI_Comm_dup(inter, &other);
    CHECK(QUERY(MPI_Comm_compare, inter, other) == MPI_CONGRUENT);
    MPI_Request send;
    MPI_Isend(&world_rank, 1, MPI_INT, 0, 0, other, &send);
    for (int i = 0; i < remote_size && rank == 0; i++) {
        MPI_Status status;
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, other, &status);
        CHECK(got == remote_first + status.MPI_SOURCE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    MPI_Comm_free(&other);

    /* Both of these leave each group's first rank alone with the other's. */
    for (int way = 0; way < 2; way++) {
        MPI_Group local;
        MPI_Comm_group(inter, &local);
        MPI_Group_incl(local, 1, (int[]){0}, &group);
        if (way)
            MPI_Comm_create(inter, group, &other);
        else
            MPI_Comm_split(inter, rank == 0 ? 0 : 1 + is_low, 0, &other);
        CHECK((other == MPI_COMM_NULL) == (rank > 0));
        if (rank == 0) {
            MPI_Allreduce(&world_rank, &got, 1, MPI_INT, MPI_SUM, other);
            CHECK(got == remote_first);
            MPI_Comm_free(&other);
        }
        MPI_Group_free(&group), MPI_Group_free(&local);
    }

    MPI_Intercomm_merge(inter, !is_low, &other);
    check_comm(other, world_size, 0, 1);
    MPI_Intercomm_merge(inter, is_low, &other);
    CHECK(QUERY(MPI_Comm_rank, other) == (is_low ? remote_size + rank : rank));
    MPI_Comm_free(&other), MPI_Comm_free(&inter);
}

int main(void) {
    start();
    MPI_Comm_group(WORLD, &everyone);
    groups();
    duplicates_and_splits();
    for (int boundary = 1; boundary < world_size; boundary += 2)
        between_groups(boundary);
    return finish();
}
