/* Handles */
typedef int MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Group, MPI_Info, MPI_Message, MPI_Op, MPI_Request;
typedef int MPI_Session, MPI_Win, MPIX_Grequest_class, MPIX_Stream;

/* The tags of these structs are part of the ABI, since C++ puts them in the names of symbols. */
typedef struct ADIOI_FileD *MPI_File;
typedef struct MPIR_Async_thing *MPIX_Async_thing;
typedef struct MPIR_T_cvar_handle_s *MPI_T_cvar_handle;
typedef struct MPIR_T_enum_s *MPI_T_enum;
typedef struct MPIR_T_event_instance_s *MPI_T_event_instance;
typedef struct MPIR_T_event_registration_s *MPI_T_event_registration;
typedef struct MPIR_T_pvar_handle_s *MPI_T_pvar_handle;
typedef struct MPIR_T_pvar_session_s *MPI_T_pvar_session;

/* Integers */
typedef int MPI_Fint;
typedef long MPI_Aint;
typedef long long MPI_Count, MPI_Offset;
#define MPI_AINT_FMT_DEC_SPEC "%ld"
#define MPI_AINT_FMT_HEX_SPEC "%lx"

typedef enum MPI_T_source_order { MPI_T_SOURCE_ORDERED, MPI_T_SOURCE_UNORDERED } MPI_T_source_order;
typedef enum MPI_T_cb_safety {
    MPI_T_CB_REQUIRE_NONE, MPI_T_CB_REQUIRE_MPI_RESTRICTED, MPI_T_CB_REQUIRE_THREAD_SAFE,
    MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE
} MPI_T_cb_safety;

/* Structures */
typedef struct MPI_Status { int private_words[2], MPI_SOURCE, MPI_TAG, MPI_ERROR; } MPI_Status;
typedef struct { MPI_Fint private_words[2], MPI_SOURCE, MPI_TAG, MPI_ERROR; } MPI_F08_status;
typedef struct MPIX_Iov { void *iov_base; MPI_Aint iov_len; } MPIX_Iov;

/* Constants that this ABI keeps in the library */
extern int *const MPI_UNWEIGHTED, *const MPI_WEIGHTS_EMPTY;
extern MPI_Fint *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
extern MPI_F08_status *MPI_F08_STATUS_IGNORE, *MPI_F08_STATUSES_IGNORE;
extern const MPI_T_pvar_handle MPI_T_PVAR_ALL_HANDLES;
int MPIR_Dup_fn(MPI_Comm comm, int keyval, void *state, void *value, void *copy, int *flag);

/* Callbacks that only this ABI has */
typedef void MPI_Handler_function(MPI_Comm *comm, int *code, ...);
typedef int MPIX_Async_poll_function(MPIX_Async_thing thing);
typedef void MPIX_Comm_errhandler_function_x(MPI_Comm comm, int code, void *state);
typedef void MPIX_Destructor_function(void *state);
typedef void MPIX_File_errhandler_function_x(MPI_File file, int code, void *state);
typedef int MPIX_Grequest_poll_function(void *state, MPI_Status *status);
typedef int MPIX_Grequest_wait_function(int count, void **states, double timeout, MPI_Status *status);
typedef void MPIX_Session_errhandler_function_x(MPI_Session session, int code, void *state);
typedef void MPIX_User_function_x(void *in, void *inout, MPI_Count len, MPI_Datatype datatype, void *state);
typedef void MPIX_Win_errhandler_function_x(MPI_Win win, int code, void *state);
