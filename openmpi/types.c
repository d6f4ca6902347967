/* MPI's datatypes and operations, in the library's terms. */
#include "common.h"

#include "ompi/proc/proc.h"
#include "opal/datatype/opal_convertor.h"
#include "opal/datatype/opal_datatype_internal.h"

static void convert(struct typed typed, void *bytes, size_t len, bool packs) {
    opal_convertor_t convertor;
    struct iovec piece = {bytes, len};
    uint32_t pieces = 1;
    if (!len) return;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    const opal_convertor_t *local = ompi_proc_local()->super.proc_convertor;
    if (packs) {
        opal_convertor_copy_and_prepare_for_send(local, &typed.type->super, typed.count, typed.buffer, 0, &convertor);
        opal_convertor_pack(&convertor, &piece, &pieces, &len);
    } else {
        opal_convertor_copy_and_prepare_for_recv(local, &typed.type->super, typed.count, typed.buffer, 0, &convertor);
        opal_convertor_unpack(&convertor, &piece, &pieces, &len);
    }
    OBJ_DESTRUCT(&convertor);
}

void pack(struct typed from, void *bytes) { convert(from, bytes, bytes_in(from), true); }

void unpack(struct typed to, const void *bytes, size_t len) { convert(to, (void *)bytes, len, false); }

/* The numbers of the signed types of 1, 2, 4 and 8 bytes are two apart, and each unsigned one follows. */
static int integer(size_t size, bool is_unsigned) { return SELVEDGE_I8 + 2 * __builtin_ctzl(size) + is_unsigned; }

int type_number(const ompi_datatype_t *type) {
    const opal_datatype_t *it = &type->super;
    if (!ompi_datatype_is_predefined(type) || it->nbElems != 1 || !it->bdt_used) return -1;
    switch (31 - __builtin_clz(it->bdt_used)) {
    case OPAL_DATATYPE_INT1:
    case OPAL_DATATYPE_INT2:
    case OPAL_DATATYPE_INT4:
#ifdef OPAL_DATATYPE_LONG
    case OPAL_DATATYPE_LONG:
#endif
    case OPAL_DATATYPE_INT8: return integer(it->size, false);
    case OPAL_DATATYPE_BOOL:
    case OPAL_DATATYPE_UINT1:
    case OPAL_DATATYPE_UINT2:
    case OPAL_DATATYPE_UINT4:
#ifdef OPAL_DATATYPE_UNSIGNED_LONG
    case OPAL_DATATYPE_UNSIGNED_LONG:
#endif
    case OPAL_DATATYPE_UINT8: return integer(it->size, true);
    case OPAL_DATATYPE_FLOAT4: return SELVEDGE_F32;
    case OPAL_DATATYPE_FLOAT8: return SELVEDGE_F64;
    default: return -1;
    }
}

int op_number(const ompi_op_t *op) {
    /* In the order of the library's numbers. */
    const MPI_Op known[] = {MPI_MIN, MPI_MAX,  MPI_SUM,  MPI_PROD, MPI_LOR,   MPI_LAND,
                            MPI_BOR, MPI_BAND, MPI_LXOR, MPI_BXOR, MPI_NO_OP, MPI_REPLACE};
    for (int number = 0; number <= SELVEDGE_OP_WRITE; number++)
        if (op == known[number]) return number;
    return -1;
}
