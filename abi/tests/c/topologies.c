/* The three kinds of topology, and the neighbourhood collectives on each in every form. */

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define SAME(array, ...) CHECK(memcmp(array, (int[]){__VA_ARGS__}, sizeof (int[]){__VA_ARGS__}) == 0)

enum { MAX_EDGES = 4, N = 3 };

/* Block `i` comes from `sources[i]`, which sent it as its block `sent_as[i]`. */
static void neighbourhood(MPI_Comm comm, int edges, const int sources[], const int sent_as[]) {
    int out[MAX_EDGES][N], counts[MAX_EDGES], forward[MAX_EDGES], backward[MAX_EDGES];
    MPI_Aint forward_bytes[MAX_EDGES], backward_bytes[MAX_EDGES];
    MPI_Datatype types[MAX_EDGES];
    for (int edge = 0; edge < edges; edge++) {
        for (int i = 0; i < N; i++)
            out[edge][i] = datum(world_rank, edge, i);
        counts[edge] = N, types[edge] = MPI_INT;
        forward[edge] = backward[edges - 1 - edge] = edge * N;
        forward_bytes[edge] = backward_bytes[edges - 1 - edge] = edge * N * sizeof(int);
    }
    EACH_FORM for (int which = 0; which < 5; which++) {
        int *in = blank(edges * N), is_gather = which < 2, is_backward = which != 0 && which != 2;
        if (which == 0)
            COLLECTIVE(Neighbor_allgather, neighbor_allgather, out, N, MPI_INT, in, N, MPI_INT, comm);
        else if (which == 1)
            COLLECTIVE(Neighbor_allgatherv, neighbor_allgatherv, out, N, MPI_INT, in, counts, backward, MPI_INT, comm);
        else if (which == 2)
            COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, out, N, MPI_INT, in, N, MPI_INT, comm);
        else if (which == 3)
            COLLECTIVE(Neighbor_alltoallv, neighbor_alltoallv, out, counts, forward, MPI_INT, in, counts, backward,
                       MPI_INT, comm);
        else
            COLLECTIVE(Neighbor_alltoallw, neighbor_alltoallw, out, counts, forward_bytes, types, in, counts,
                       backward_bytes, types, comm);
        for (int edge = 0; edge < edges; edge++)
            for (int i = 0; i < N; i++)
                CHECK(in[(is_backward ? backward : forward)[edge] + i] ==
                      (sources[edge] == MPI_PROC_NULL ? UNTOUCHED
                                                      : datum(sources[edge], is_gather ? 0 : sent_as[edge], i)));
        free(in);
    }
}

static void balanced_grids(void) {
    int a[3] = {0}, b[3] = {0, 3, 0}, c[2] = {0}, d[3] = {0}, e[2] = {0};
    MPI_Dims_create(24, 3, a), MPI_Dims_create(36, 3, b), MPI_Dims_create(7, 2, c);
    MPI_Dims_create(16, 3, d), MPI_Dims_create(72, 2, e);
    SAME(a, 4, 3, 2), SAME(b, 4, 3, 3), SAME(c, 7, 1), SAME(d, 4, 2, 2), SAME(e, 9, 8);
    for (int ranks = 1; ranks < 2000; ranks++) {
        int dims[4] = {0};
        MPI_Dims_create(ranks, 4, dims);
        CHECK(dims[0] * dims[1] * dims[2] * dims[3] == ranks);
        CHECK(dims[0] >= dims[1] && dims[1] >= dims[2] && dims[2] >= dims[3]);
    }
}

/* Rows wrap around; columns do not. */
static void cartesian(void) {
    int dims[2] = {0}, got_dims[2], periods[2], coords[2], sources[4];
    MPI_Comm first, grid, line;
    MPI_Dims_create(world_size, 2, dims);
    MPI_Cart_create(WORLD, 2, dims, (int[]){1, 0}, 0, &first);
    MPI_Comm_dup(first, &grid);
    MPI_Comm_free(&first);
    int rows = dims[0], columns = dims[1], row = world_rank / columns, column = world_rank % columns;

    CHECK(QUERY(MPI_Topo_test, grid) == MPI_CART);
    CHECK(QUERY(MPI_Cartdim_get, grid) == 2);
    MPI_Cart_get(grid, 2, got_dims, periods, coords);
    SAME(got_dims, rows, columns), SAME(periods, 1, 0), SAME(coords, row, column);
    MPI_Cart_coords(grid, world_size - 1, 2, coords);
    SAME(coords, rows - 1, columns - 1);
    CHECK(QUERY(MPI_Cart_rank, grid, (int[]){row - 2 * rows, column}) == world_rank);
    MPI_Cart_shift(grid, 0, 1, &sources[0], &sources[1]);
    MPI_Cart_shift(grid, 1, -1, &sources[3], &sources[2]);
    SAME(sources, (world_rank + world_size - columns) % world_size, (world_rank + columns) % world_size,
         column > 0 ? world_rank - 1 : MPI_PROC_NULL, column < columns - 1 ? world_rank + 1 : MPI_PROC_NULL);
    neighbourhood(grid, 4, sources, (int[]){1, 0, 3, 2});

    MPI_Cart_sub(grid, (int[]){1, 0}, &line);
    MPI_Cart_get(line, 1, got_dims, periods, coords);
    CHECK(got_dims[0] == rows && periods[0] && coords[0] == row && QUERY(MPI_Comm_size, line) == rows);
    MPI_Comm_free(&line), MPI_Comm_free(&grid);

    MPI_Cart_create(WORLD, 1, (int[]){1}, (int[]){0}, 0, &line);
    CHECK((line == MPI_COMM_NULL) == (world_rank > 0));
}

static void ring(void) {
    int ends[MAX_RANKS], edges[2 * MAX_RANKS], got_ends[MAX_RANKS], got_edges[2 * MAX_RANKS], nodes, count;
    for (int rank = 0; rank < world_size; rank++) {
        ends[rank] = 2 * rank + 2;
        edges[2 * rank] = (rank + 1) % world_size;
        edges[2 * rank + 1] = (rank + world_size - 1) % world_size;
    }
    MPI_Comm graph;
    MPI_Graph_create(WORLD, world_size, ends, edges, 0, &graph);
    CHECK(QUERY(MPI_Topo_test, graph) == MPI_GRAPH);
    MPI_Graphdims_get(graph, &nodes, &count);
    CHECK(nodes == world_size && count == 2 * world_size);
    MPI_Graph_get(graph, nodes, count, got_ends, got_edges);
    CHECK(!memcmp(ends, got_ends, nodes * sizeof(int)) && !memcmp(edges, got_edges, count * sizeof(int)));
    CHECK(QUERY(MPI_Graph_neighbors_count, graph, 0) == 2);
    MPI_Graph_neighbors(graph, 0, 2, got_edges);
    SAME(got_edges, edges[0], edges[1]);
    if (world_size > 2)
        neighbourhood(graph, 2, &edges[2 * world_rank], (int[]){1, 0});
    MPI_Comm_free(&graph);
}

/* Each rank sends to the next. Rank 0 gives all of the edges, or each rank its own. */
static void distributed(int is_adjacent, int is_weighted) {
    int ranks[MAX_RANKS], degrees[MAX_RANKS], nexts[MAX_RANKS], weights[MAX_RANKS], got[4];
    for (int rank = 0; rank < world_size; rank++)
        ranks[rank] = rank, degrees[rank] = 1, nexts[rank] = (rank + 1) % world_size, weights[rank] = 10 + rank;
    int previous = (world_rank + world_size - 1) % world_size;
    MPI_Comm graph;
    if (is_adjacent)
        MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, is_weighted ? &weights[previous] : MPI_UNWEIGHTED, 1,
                                       &nexts[world_rank], is_weighted ? &weights[world_rank] : MPI_UNWEIGHTED,
                                       MPI_INFO_NULL, 0, &graph);
    else
        MPI_Dist_graph_create(WORLD, world_rank ? 0 : world_size, ranks, degrees, nexts,
                              !is_weighted ? MPI_UNWEIGHTED : world_rank ? MPI_WEIGHTS_EMPTY : weights,
                              MPI_INFO_NULL, 0, &graph);
    CHECK(QUERY(MPI_Topo_test, graph) == MPI_DIST_GRAPH);
    MPI_Dist_graph_neighbors_count(graph, &got[0], &got[1], &got[2]);
    SAME(got, 1, 1, is_weighted);
    MPI_Dist_graph_neighbors(graph, 1, &got[0], is_weighted ? &got[2] : MPI_UNWEIGHTED, 1, &got[1],
                             is_weighted ? &got[3] : MPI_UNWEIGHTED);
    SAME(got, previous, nexts[world_rank]);
    if (is_weighted)
        SAME(got + 2, 10 + previous, 10 + world_rank);
    neighbourhood(graph, 1, &previous, (int[]){0});
    MPI_Comm_free(&graph);
}

/* Rank 0 only sends and the others only receive, so each has a buffer that it may leave null. */
static void star(void) {
    int others[MAX_RANKS], got = UNTOUCHED, is_hub = world_rank == 0;
    for (int i = 0; i < world_size - 1; i++)
        others[i] = i + 1;
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(WORLD, !is_hub, (int[]){0}, MPI_UNWEIGHTED, is_hub ? world_size - 1 : 0, others,
                                   MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Neighbor_alltoall(is_hub ? others : NULL, 1, MPI_INT, is_hub ? NULL : &got, 1, MPI_INT, graph);
    CHECK(is_hub || got == world_rank);
    MPI_Neighbor_allgather(is_hub ? &world_size : NULL, 1, MPI_INT, is_hub ? NULL : &got, 1, MPI_INT, graph);
    CHECK(is_hub || got == world_size);
    MPI_Comm_free(&graph);
}

int main(void) {
    start();
    CHECK(QUERY(MPI_Topo_test, WORLD) == MPI_UNDEFINED);
    balanced_grids();
    cartesian();
    ring();
    star();
    for (int i = 0; i < 4; i++)
        distributed(i / 2, i % 2);
    return finish();
}
