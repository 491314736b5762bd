/**
 * The implementation behind {@code org.crac}, which finds these five types by their names in the
 * package that the property {@code org.crac.Core.Compat} gives.
 */
package fcfaas.crac;
